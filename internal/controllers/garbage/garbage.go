// Package garbage deletes objects whose owners are gone, and carries out the two finalizers that
// say what becomes of a deleted object's dependents.
//
// It keeps no graph. An owner is stored before anything can name its UID, so if a view holds a
// dependent and not its owner, the owner is gone for good.
package garbage

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/store"
)

// New returns the collector. It never deletes objects of the ignored resources, nor waits for them.
func New(ignored []string) control.Controller {
	return control.ForAll("garbage-collector", func(v *control.View, item *store.Item) []control.Action {
		return graph{v, ignored}.plan(item)
	}).As("generic-garbage-collector").Ignoring(leavesOwnershipAlone)
}

func (g graph) plan(item *store.Item) []control.Action {
	switch {
	case finalizing(item, metav1.FinalizerOrphanDependents):
		return g.orphanDependents(item)
	case awaitsDependents(item):
		return g.finishIfUnblocked(item)
	case item.Object.GetDeletionTimestamp() == nil && !g.ignores(item):
		return g.collect(item)
	}
	return nil
}

// collect deletes an object that no owner keeps. If one does, it only forgets the others.
func (g graph) collect(item *store.Item) []control.Action {
	var lost []types.UID
	var warnings []control.Action
	refs, awaited := item.Object.GetOwnerReferences(), false
	for _, ref := range refs {
		owner, known := g.owner(item, ref)
		switch {
		case !known:
			warnings = append(warnings, g.warnIfOutOfReach(item, ref))
		case owner == nil:
			lost = append(lost, ref.UID)
		case awaitsDependents(owner):
			lost, awaited = append(lost, ref.UID), true
		}
	}
	if len(lost) == 0 {
		return warnings
	}
	propagation := g.propagation(item, awaited)
	return g.write(item, func(obj store.Object) control.Action {
		if len(lost) < len(refs) {
			return control.Update(obj, func(o store.Object) { workload.Disown(o, lost...) })
		}
		return workload.DeleteUnchanged(obj, propagation) // it may just have gained an owner
	})
}

func (g graph) propagation(item *store.Item, awaited bool) metav1.DeletionPropagation {
	switch finalizers := item.Object.GetFinalizers(); {
	case slices.Contains(finalizers, metav1.FinalizerOrphanDependents):
		return metav1.DeletePropagationOrphan
	case slices.Contains(finalizers, metav1.FinalizerDeleteDependents), awaited && len(g.dependents(item)) > 0:
		return metav1.DeletePropagationForeground
	}
	return metav1.DeletePropagationBackground
}

// orphanDependents lets an owner go, once a view shows that nothing names it.
func (g graph) orphanDependents(owner *store.Item) []control.Action {
	var writes []control.Action
	for _, dependent := range g.dependents(owner) {
		writes = append(writes, g.write(dependent, func(obj store.Object) control.Action {
			return control.Update(obj, func(o store.Object) { workload.Disown(o, owner.Object.GetUID()) })
		})...)
	}
	if len(writes) > 0 {
		return []control.Action{control.Each(writes...)}
	}
	return g.release(owner, metav1.FinalizerOrphanDependents)
}

// finishIfUnblocked ends a foreground deletion when no dependent blocks it. One that is itself
// waiting for owner is in a cycle, and doesn't count.
func (g graph) finishIfUnblocked(owner *store.Item) []control.Action {
	waiting := map[store.Key]bool{}
	g.addWaitingFor(owner, waiting)
	for dependent := range g.v.Select(dependentsQuery(owner)) {
		if !waiting[dependent.Key] && g.blocks(dependent, owner) {
			return nil
		}
	}
	return g.release(owner, metav1.FinalizerDeleteDependents)
}

func (g graph) release(item *store.Item, finalizer string) []control.Action {
	return g.write(item, func(obj store.Object) control.Action { return workload.WithoutFinalizer(obj, finalizer) })
}
