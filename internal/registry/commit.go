package registry

import (
	"context"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/uuid"

	"proa.dev/proa/internal/store"
)

// commit stores obj in place of item, whose object in the request's version is old. Both are nil on create.
func (w *Write) commit(ctx context.Context, item *store.Item, old, obj Object) (Result, error) {
	stored, err := w.Resource.toStorage(obj)
	if err != nil {
		return Result{}, err
	}
	write := store.Write{Key: w.Key(), Object: stored}
	if item != nil {
		write.Expect = item.Revision
	}
	switch {
	case item != nil && sameButForOwnerTimes(stored, item.Object):
	case w.DryRun:
		item, err = w.Registry.Store.Preview(write.Key, stored)
	default:
		item, err = w.commitProvided(ctx, w.withClaims(write, obj, old))
	}
	if err != nil {
		return Result{}, err
	}
	shown, err := w.Read(item)
	return Result{Object: shown, Created: old == nil}, err
}

// remove deletes item. last is how the client is told that it ended.
func (w *Write) remove(ctx context.Context, item *store.Item, old, last Object) (_ Result, err error) {
	if !w.DryRun {
		write := store.Write{Key: item.Key, Expect: item.Revision}
		if _, err := w.Registry.Store.Commit(ctx, w.withClaims(write, nil, old)...); err != nil {
			return Result{}, err
		}
		last.SetResourceVersion(strconv.FormatInt(w.Registry.Store.Snapshot().Changed(item.Resource), 10))
	}
	if w.scale != nil {
		last, err = w.scaleOf(last)
	}
	return Result{Object: last, Deleted: true}, err
}

// withClaims adds to a write those that take obj's new claims and release old's others. Either may be nil.
func (w *Write) withClaims(write store.Write, obj, old Object) []store.Write {
	writes := []store.Write{write}
	claimsOf := w.Resource.rules.Claims
	if claimsOf == nil {
		return writes
	}
	var wanted, held []Claim
	if obj != nil {
		wanted = claimsOf(obj)
	}
	if old != nil {
		held = claimsOf(old)
	}
	settled := map[store.Key]bool{}
	for _, claim := range wanted {
		// One that is held but has been deleted by hand is taken again.
		kept := slices.ContainsFunc(held, func(c Claim) bool { return c.Key == claim.Key }) && w.View.Get(claim.Key) != nil
		if !settled[claim.Key] && !kept {
			writes = append(writes, store.Write{Key: claim.Key, Object: claim.record(write.Key)})
		}
		settled[claim.Key] = true
	}
	for _, claim := range held {
		if item := w.View.Get(claim.Key); item != nil && !settled[claim.Key] {
			writes = append(writes, store.Write{Key: claim.Key, Expect: item.Revision})
		}
		settled[claim.Key] = true
	}
	return writes
}

func (c Claim) record(holder store.Key) Object {
	obj := c.Object
	if obj == nil {
		obj = &unstructured.Unstructured{Object: map[string]any{"holder": holder.String()}}
	}
	obj.SetName(c.Key.Name)
	obj.SetUID(uuid.NewUUID())
	obj.SetCreationTimestamp(metav1.Now())
	return obj
}
