package registry

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/store"
)

// Delete removes an object. If a finalizer or a grace period holds it, Delete only marks it, and the
// write that lets go of it removes it.
func (r *Registry) Delete(ctx context.Context, req *Request, options *metav1.DeleteOptions) (Result, error) {
	if faults := metavalidation.ValidateDeleteOptions(options); len(faults) > 0 {
		return Result{}, apierrors.NewInvalid(metav1.SchemeGroupVersion.WithKind("DeleteOptions").GroupKind(), "", faults)
	}
	return r.retry(ctx, req, func(w *Write) (Result, error) {
		item := w.View.Get(w.Key())
		if item == nil {
			return Result{}, w.notFound()
		}
		old, err := w.Resource.Read(item)
		if err != nil {
			return Result{}, err
		}
		if p := options.Preconditions; p != nil {
			if err := w.checkPreconditions(old, ptr.Deref(p.UID, ""), ptr.Deref(p.ResourceVersion, "")); err != nil {
				return Result{}, err
			}
		}
		if refuse := w.Resource.rules.Deletion.Refuse; refuse != nil {
			if err := refuse(old); err != nil {
				return Result{}, apierrors.NewForbidden(w.Resource.GroupResource(), w.Name, err)
			}
		}
		w.Operation, w.Old, w.Options = Delete, old, options
		if err := w.mutateAndAdmit(ctx); err != nil {
			return Result{}, err
		}
		if warning := w.Resource.rules.Deletion.OrphanWarning; warning != "" && options.PropagationPolicy == nil && options.OrphanDependents == nil {
			w.Warn(warning)
		}
		obj := w.Resource.marked(old, options)
		if w.Resource.finished(obj) {
			return w.remove(ctx, item, old, obj)
		}
		return w.commit(ctx, item, old, obj)
	})
}

// ReturnsDeleted reports whether a completed delete is answered with the object, not a Status.
func (r *Resource) ReturnsDeleted() bool { return r.rules.Deletion.ReturnsObject }

func (req *Request) checkPreconditions(obj Object, uid types.UID, version string) error {
	var err error
	switch {
	case uid != "" && uid != obj.GetUID():
		err = fmt.Errorf("precondition failed: UID in precondition: %s, UID in object meta: %s", uid, obj.GetUID())
	case version != "" && version != obj.GetResourceVersion():
		err = fmt.Errorf("precondition failed: resourceVersion in precondition: %s, resourceVersion in object meta: %s", version, obj.GetResourceVersion())
	default:
		return nil
	}
	return apierrors.NewConflict(req.Resource.GroupResource(), req.Name, err)
}

// marked returns a copy of old that says when it is to be gone. A second delete can only bring that forward.
func (r *Resource) marked(old Object, options *metav1.DeleteOptions) Object {
	obj := store.ShallowCopy(old)
	deletion := &r.rules.Deletion
	grace := deletion.Grace(old, options.GracePeriodSeconds)
	if grace < 0 {
		grace = 1
	}
	asked := time.Now().Truncate(time.Second)
	if deadline := old.GetDeletionTimestamp(); deadline != nil {
		given := ptr.Deref(old.GetDeletionGracePeriodSeconds(), 0)
		asked = deadline.Add(-time.Duration(given) * time.Second)
		if options.GracePeriodSeconds == nil || grace > given {
			grace = given
		}
	} else {
		obj = old.DeepCopyObject().(Object)
		if generation := old.GetGeneration(); generation > 0 {
			obj.SetGeneration(generation + 1)
		}
		deletion.Begin(obj)
	}
	obj.SetFinalizers(withPropagation(obj.GetFinalizers(), options, deletion.Orphans && old.GetDeletionTimestamp() == nil))
	obj.SetDeletionTimestamp(&metav1.Time{Time: asked.Add(time.Duration(grace) * time.Second)})
	obj.SetDeletionGracePeriodSeconds(&grace)
	return obj
}

// withPropagation sets the finalizer that tells the garbage collector what to do with dependents.
// If the client doesn't say, a finalizer that is already there does.
func withPropagation(finalizers []string, options *metav1.DeleteOptions, orphanByDefault bool) []string {
	isPolicy := func(f string) bool {
		return f == metav1.FinalizerOrphanDependents || f == metav1.FinalizerDeleteDependents
	}
	want := ""
	switch policy := ptr.Deref(options.PropagationPolicy, ""); {
	case ptr.Deref(options.OrphanDependents, false) || policy == metav1.DeletePropagationOrphan:
		want = metav1.FinalizerOrphanDependents
	case policy == metav1.DeletePropagationForeground:
		want = metav1.FinalizerDeleteDependents
	case options.OrphanDependents != nil || policy != "":
	case slices.ContainsFunc(finalizers, isPolicy):
		return finalizers
	case orphanByDefault:
		want = metav1.FinalizerOrphanDependents
	}
	finalizers = slices.DeleteFunc(slices.Clone(finalizers), func(f string) bool { return isPolicy(f) && f != want })
	if want != "" && !slices.Contains(finalizers, want) {
		finalizers = append(finalizers, want)
	}
	if len(finalizers) == 0 {
		return nil
	}
	return finalizers
}

// finished reports whether obj is being deleted, and nothing holds it any more.
func (r *Resource) finished(obj Object) bool {
	return obj.GetDeletionTimestamp() != nil && ptr.Deref(obj.GetDeletionGracePeriodSeconds(), 0) == 0 &&
		len(obj.GetFinalizers()) == 0 && !r.rules.Deletion.Held(obj)
}
