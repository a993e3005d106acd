package admission

import (
	"context"
	"hash/maphash"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"proa.dev/proa/internal/admission/quota"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// chargeQuotas stores an object and its namespace's new usage in one transaction. So a write that
// fails is charged nothing, and of two that want the last of a quota, only one is stored.
func chargeQuotas(limited []quota.Limited) step {
	var turns [64]sync.Mutex // by namespace
	seed := maphash.MakeSeed()
	return func(_ context.Context, w *registry.Write) error {
		if w.Object == nil || w.Namespace == "" || !w.Resource.Stored() || w.Subresource != "" && w.Subresource != "resize" {
			return nil
		}
		view := w.Registry.Store.Snapshot() // the write's own is as old as the slowest webhook
		if len(limited) > 0 {
			if err := meterOf(w, view).RequireCover(limited, w.Resource.Storage(), w.Object, w.Old); err != nil {
				return forbid(w, "%w", err)
			}
		}
		if writes, err := charges(w, view); len(writes) == 0 {
			return err
		}
		turn := &turns[maphash.String(seed, w.Namespace)%uint64(len(turns))]
		w.Alongside(turn, func(view *store.Snapshot) ([]store.Write, error) { return charges(w, view) })
		return nil
	}
}

func meterOf(w *registry.Write, view *store.Snapshot) quota.Meter {
	return quota.Meter{View: view, Catalog: w.Registry.Catalog(), Reached: time.Now().After}
}

func charges(w *registry.Write, view *store.Snapshot) (writes []store.Write, _ error) {
	for item := range view.Select(store.Query{Resource: "resourcequotas", Namespace: w.Namespace}) {
		charged, err := meterOf(w, view).Charge(item.Object.(*corev1.ResourceQuota), w.Resource.Storage(), w.Object, w.Old)
		if err != nil {
			return nil, forbid(w, "%w", err)
		}
		if charged != nil {
			writes = append(writes, store.Write{Key: item.Key, Object: charged, Expect: item.Revision})
		}
	}
	return writes, nil
}
