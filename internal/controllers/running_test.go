package controllers

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/control/controltest"
	"proa.dev/proa/internal/kinds"
	"proa.dev/proa/internal/kinds/kindtest"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// A veto refuses to let objects called "a" change or go, as a broken webhook might, until it is lifted.
type veto struct{ lifted atomic.Bool }

func (*veto) Mutate(context.Context, *registry.Write) error { return nil }

func (v *veto) Validate(_ context.Context, w *registry.Write) error {
	if w.Name == "a" && w.Operation != registry.Create && !v.lifted.Load() {
		return errors.New("vetoed")
	}
	return nil
}

func TestARefusedWriteHoldsUpNoOther(t *testing.T) {
	reg, admission := kindtest.NewRegistry(t, kinds.BuiltIn(kinds.Config{})), &veto{}
	reg.Admission = admission
	client := control.ControllerClient(reg, nil, "test")
	for _, obj := range controltest.Objects(t, "node a\nnode b\nnamespace old\nconfigmap old/a\nconfigmap old/b") {
		if err := client.Do(t.Context(), control.Create(obj)); err != nil {
			t.Fatal(err)
		}
	}
	if err := client.Do(t.Context(), control.Delete(store.Get[*corev1.Namespace](reg.Store.Snapshot(), "", "old"))); err != nil {
		t.Fatal(err)
	}
	start(t, reg, "--controllers=namespace,nodeipam")

	hasRange := func(s *store.Snapshot, node string) bool {
		return store.Get[*corev1.Node](s, "", node).Spec.PodCIDR != ""
	}
	await(t, reg, "the other objects are seen to, and the failure is reported", func(s *store.Snapshot) bool {
		reported := slices.ContainsFunc(store.Get[*corev1.Namespace](s, "", "old").Status.Conditions, func(c corev1.NamespaceCondition) bool {
			return c.Type == corev1.NamespaceDeletionContentFailure && c.Status == corev1.ConditionTrue
		})
		return reported && hasRange(s, "b") && store.Get[*corev1.ConfigMap](s, "old", "b") == nil
	})
	admission.lifted.Store(true)
	await(t, reg, "the refused writes are tried again", func(s *store.Snapshot) bool {
		return hasRange(s, "a") && store.Get[*corev1.Namespace](s, "", "old") == nil
	})
}

// start runs controllers until the test ends.
func start(t *testing.T, reg *registry.Registry, flags string) {
	t.Helper()
	controllers, err := configured(flags)
	if err != nil {
		t.Fatal(err)
	}
	stopped := make(chan error)
	go func() {
		stopped <- control.NewRunner(reg, nil, slog.New(slog.DiscardHandler), controllers...).Run(t.Context())
	}()
	t.Cleanup(func() {
		if err := <-stopped; err != nil {
			t.Error(err)
		}
	})
}

func await(t *testing.T, reg *registry.Registry, what string, holds func(*store.Snapshot) bool) {
	t.Helper()
	_, watch := reg.Store.ListAndWatch(store.Query{})
	defer watch.Stop()
	for deadline := time.After(time.Minute); !holds(reg.Store.Snapshot()); {
		select {
		case <-watch.Ready():
			if _, err := watch.Take(); err != nil {
				t.Fatal(err)
			}
		case <-deadline:
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}
