package admission

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// A step is one plugin's part in one phase.
type step func(context.Context, *registry.Write) error

// all runs steps in order, until one refuses. It skips those that are nil.
func all(steps ...step) step {
	steps = slices.DeleteFunc(steps, func(s step) bool { return s == nil })
	return func(ctx context.Context, w *registry.Write) error {
		for _, s := range steps {
			if err := s(ctx, w); err != nil {
				return err
			}
		}
		return nil
	}
}

// onSave applies rule when an object of type T is created or updated, but not through a subresource.
// old is nil on create.
func onSave[T store.Object](rule func(w *registry.Write, obj, old T) error) step {
	return func(_ context.Context, w *registry.Write) error {
		obj, matches := w.Object.(T)
		if !matches || w.Subresource != "" {
			return nil
		}
		old, _ := w.Old.(T)
		return rule(w, obj, old)
	}
}

// onCreate applies rule when an object of type T is created.
func onCreate[T store.Object](rule func(*registry.Write, T) error) step {
	return onSave(func(w *registry.Write, obj, _ T) error {
		if w.Operation != registry.Create {
			return nil
		}
		return rule(w, obj)
	})
}

// onPod applies rule when a pod is created, and when it is changed through a subresource.
func onPod(subresource string, rule func(*registry.Write, *corev1.Pod) error) step {
	return func(_ context.Context, w *registry.Write) error {
		if pod, isPod := w.Object.(*corev1.Pod); isPod && (w.Operation == registry.Create || w.Subresource == subresource) {
			return rule(w, pod)
		}
		return nil
	}
}

func forbid(w *registry.Write, why string, args ...any) *apierrors.StatusError {
	name := w.Name
	if name == "" && w.Object != nil {
		name = cmp.Or(w.Object.GetName(), w.Object.GetGenerateName())
	}
	return apierrors.NewForbidden(w.Resource.GroupResource(), name, fmt.Errorf(why, args...))
}

// forbidField is how stock refuses a field that its author lacks the right to set: as invalid.
func forbidField(w *registry.Write, path, why string) error {
	return apierrors.NewInvalid(w.Kind.GroupKind(), w.Name, field.ErrorList{field.Forbidden(field.NewPath(path), why)})
}

// may reports whether the author of a write also has another right.
func may(ctx context.Context, authz authorizer.UnconditionalAuthorizer, w *registry.Write, right authorizer.AttributesRecord) bool {
	if w.InProcess {
		return true
	}
	right.User, right.ResourceRequest = w.User, true
	decision, _, _ := authz.Authorize(ctx, right)
	return decision == authorizer.DecisionAllow
}
