package registry

import (
	"context"
	"fmt"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"proa.dev/proa/internal/patch"
	"proa.dev/proa/internal/store"
)

// Update replaces an object, or the part of it that a subresource writes. It takes over obj.
func (r *Registry) Update(ctx context.Context, req *Request, obj Object) (Result, error) {
	if err := req.receive(obj); err != nil {
		return Result{}, err
	}
	if obj.GetResourceVersion() == "0" { // clients write it to mean any version
		obj.SetResourceVersion("")
	}
	rules, uid, version := &req.Resource.rules, obj.GetUID(), obj.GetResourceVersion()
	return r.change(ctx, req, rules.CreateOnUpdate, func(old Object) (Object, error) {
		if old != nil {
			if err := req.checkPreconditions(old, uid, ""); err != nil {
				return nil, err
			}
			if version == "" && rules.RequireVersion && req.scale == nil {
				return nil, apierrors.NewInvalid(req.Kind.GroupKind(), req.Name, field.ErrorList{
					field.Invalid(field.NewPath("metadata", "resourceVersion"), 0, "must be specified for an update")})
			}
			if version != "" && version != old.GetResourceVersion() {
				return nil, req.conflict()
			}
		}
		next := obj
		if version == "" || rules.Claims != nil { // only then can there be a second attempt
			next = obj.DeepCopyObject().(Object)
		}
		req.owners.Update(old, next, req.FieldManager)
		return next, nil
	})
}

// Patch changes an object by a JSON, merge or strategic patch.
func (r *Registry) Patch(ctx context.Context, req *Request, kind types.PatchType, data []byte) (Result, error) {
	return r.change(ctx, req, false, func(old Object) (Object, error) {
		obj := req.blank()
		stray, err := patch.Apply(kind, old, data, obj)
		if err != nil {
			return nil, err
		}
		if got := obj.GetObjectKind().GroupVersionKind(); !got.Empty() && got != req.Kind {
			return nil, apierrors.NewInvalid(req.Kind.GroupKind(), req.Name, field.ErrorList{
				field.Invalid(field.NewPath("patch"), got.String(), "a patch may not change apiVersion or kind")})
		}
		if err := req.StrayFields(stray); err != nil {
			return nil, apierrors.NewInvalid(req.Kind.GroupKind(), req.Name, field.ErrorList{
				field.Invalid(field.NewPath("patch"), field.OmitValueType{}, runtime.NewStrictDecodingError(stray).Error())})
		}
		if err := req.receive(obj); err != nil {
			return nil, err
		}
		req.owners.Update(old, obj, req.FieldManager)
		return obj, nil
	})
}

// Apply is server-side apply: it merges config into an object, or creates it.
func (r *Registry) Apply(ctx context.Context, req *Request, config *unstructured.Unstructured, force bool) (Result, error) {
	return r.change(ctx, req, true, func(old Object) (Object, error) {
		if old == nil && config.GetUID() != "" {
			return nil, apierrors.NewConflict(req.Resource.GroupResource(), req.Name,
				fmt.Errorf("uid mismatch: the provided object specified UID %s, and no existing object was found", config.GetUID()))
		}
		merged, err := req.owners.Apply(old, config, req.FieldManager, force)
		if err != nil {
			return nil, err
		}
		obj := merged.(Object)
		if obj.GetName() == "" {
			obj.SetName(req.Name)
		}
		return obj, req.receive(obj)
	})
}

// change stores what propose makes of an object. propose gets nil if the object is missing and
// mayCreate is set, and is called again if another write gets in first.
func (r *Registry) change(ctx context.Context, req *Request, mayCreate bool, propose func(old Object) (Object, error)) (Result, error) {
	return r.retry(ctx, req, func(w *Write) (Result, error) {
		if item := w.View.Get(w.Key()); item != nil {
			return w.replace(ctx, item, propose)
		}
		if !mayCreate || w.Subresource != "" {
			return Result{}, w.notFound()
		}
		return w.createMissing(ctx, propose)
	})
}

func (w *Write) createMissing(ctx context.Context, propose func(Object) (Object, error)) (_ Result, err error) {
	if w.MayCreate != nil {
		if err := w.MayCreate(ctx); err != nil {
			return Result{}, err
		}
	}
	w.Operation = Create
	if w.Object, err = propose(nil); err != nil {
		return Result{}, err
	}
	w.Object.SetResourceVersion("")
	if err := w.mutate(ctx); err != nil {
		return Result{}, err
	}
	return w.insert(ctx)
}

func (w *Write) replace(ctx context.Context, item *store.Item, propose func(Object) (Object, error)) (Result, error) {
	old, err := w.Resource.Read(item)
	if err != nil {
		return Result{}, err
	}
	w.Operation, w.Old = Update, old
	if w.scale != nil {
		if w.Old, err = w.ownedScaleOf(old); err != nil {
			return Result{}, err
		}
	}
	if w.Object, err = propose(w.Old); err != nil {
		return Result{}, err
	}
	if version := w.Object.GetResourceVersion(); version != "" && version != old.GetResourceVersion() {
		return Result{}, w.conflict()
	}
	if err := w.mutate(ctx); err != nil {
		return Result{}, err
	}
	obj, err := w.successor(old)
	if err != nil {
		return Result{}, err
	}
	if w.scale == nil {
		w.Object = obj
	}
	if err := w.admit(ctx); err != nil {
		return Result{}, err
	}
	if w.Resource.finished(obj) {
		return w.remove(ctx, item, old, obj)
	}
	return w.commit(ctx, item, old, obj)
}

// successor returns the valid object that takes old's place: what the endpoint may write of
// w.Object, and the rest from old.
func (w *Write) successor(old Object) (obj Object, err error) {
	rules := &w.Resource.rules
	prepare, validate := rules.Prepare, rules.Validate
	switch {
	case w.scale != nil:
		if obj, err = w.scaled(old, w.Object.(*autoscalingv1.Scale)); err != nil {
			return nil, err
		}
	case w.part != nil:
		prepare, validate = w.part.Prepare, w.part.Validate
		if obj = store.ShallowCopy(old); w.part.Metadata {
			obj = store.WithMetadata(old, w.Object)
		}
		shareOwners(obj, w.Object)
		w.part.Copy(obj, w.Object)
	default:
		if obj = w.Object; rules.Status != nil {
			rules.Status.Copy(obj, old)
		}
	}
	keepSystemFields(obj, old)
	if err := prepare(w, obj, old); err != nil {
		return nil, err
	}
	if rules.Generation && w.Subresource != "status" && !sameSpec(rules, obj, old) {
		obj.SetGeneration(old.GetGeneration() + 1)
	}
	return obj, w.validate(validate, obj, old)
}

func keepSystemFields(obj, old Object) {
	obj.SetResourceVersion(old.GetResourceVersion())
	obj.SetGeneration(old.GetGeneration())
	obj.SetCreationTimestamp(old.GetCreationTimestamp())
	obj.SetSelfLink("")
	if obj.GetUID() == "" {
		obj.SetUID(old.GetUID())
	}
	if old.GetDeletionTimestamp() != nil {
		obj.SetDeletionTimestamp(old.GetDeletionTimestamp())
	}
	if obj.GetDeletionGracePeriodSeconds() == nil {
		obj.SetDeletionGracePeriodSeconds(old.GetDeletionGracePeriodSeconds())
	}
}

func sameSpec(rules *Kind[Object], obj, old Object) bool {
	obj = store.WithMetadata(obj, old)
	if rules.Status != nil {
		rules.Status.Copy(obj, old)
	}
	return store.Same(obj, old)
}
