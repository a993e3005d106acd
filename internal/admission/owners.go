package admission

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/registry"
)

// enforceOwnerRights sees owner references as what they are: giving an object an owner can delete
// it, and blocking an owner's deletion is like adding a finalizer to that.
func enforceOwnerRights(authz authorizer.UnconditionalAuthorizer) step {
	return func(ctx context.Context, w *registry.Write) error {
		if w.Object == nil {
			return nil
		}
		var had []metav1.OwnerReference
		if w.Old != nil {
			had = w.Old.GetOwnerReferences()
		}
		owners := w.Object.GetOwnerReferences()
		if equality.Semantic.DeepEqual(owners, had) {
			return nil
		}
		if w.Old != nil && !may(ctx, authz, w, right("delete", w.Resource, "", w.Namespace, w.Name)) {
			return forbid(w, "cannot set an ownerRef on a resource you can't delete")
		}
		for _, owner := range owners {
			blocks := func(o metav1.OwnerReference) bool {
				return o.UID == owner.UID && ptr.Deref(o.BlockOwnerDeletion, false)
			}
			if !blocks(owner) || slices.ContainsFunc(had, blocks) {
				continue
			}
			resource := w.Registry.Catalog().Kind(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind())
			if resource == nil || !may(ctx, authz, w, right("update", resource, "finalizers", w.Namespace, owner.Name)) {
				return forbid(w, "cannot set blockOwnerDeletion if an ownerReference refers to a resource you can't set finalizers on")
			}
		}
		return nil
	}
}

func right(verb string, r *registry.Resource, subresource, namespace, name string) authorizer.AttributesRecord {
	if !r.Namespaced {
		namespace = ""
	}
	return authorizer.AttributesRecord{Verb: verb, APIGroup: r.Group, APIVersion: r.Version, Resource: r.Plural, Subresource: subresource, Namespace: namespace, Name: name}
}
