package admission

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// requireLiveNamespace keeps new objects out of namespaces that are missing or being deleted, where
// nothing would ever delete them. It also keeps the system's namespaces.
func requireLiveNamespace(_ context.Context, w *registry.Write) error {
	if _, isNamespace := w.Old.(*corev1.Namespace); isNamespace && w.Operation == registry.Delete &&
		slices.Contains([]string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic}, w.Name) {
		return forbid(w, "this namespace may not be deleted")
	}
	// An access review must not tell whether a namespace exists, and stores nothing.
	if w.Operation != registry.Create || w.Namespace == "" || w.Subresource != "" || !w.Resource.Stored() {
		return nil
	}
	return w.Provided(store.Key{Resource: "namespaces", Name: w.Namespace}, func(item *store.Item) error {
		if item == nil {
			return apierrors.NewNotFound(corev1.Resource("namespaces"), w.Namespace)
		}
		if item.Object.GetDeletionTimestamp() == nil {
			return nil
		}
		// Controllers look for these words and this cause, and stop trying.
		err := forbid(w, "unable to create new content in namespace %s because it is being terminated", w.Namespace)
		err.ErrStatus.Details.Causes = []metav1.StatusCause{{
			Type: corev1.NamespaceTerminatingCause, Field: "metadata.namespace", Message: fmt.Sprintf("namespace %s is being terminated", w.Namespace)}}
		return err
	})
}
