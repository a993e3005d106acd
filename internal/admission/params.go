package admission

import (
	"cmp"
	"context"
	"fmt"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// requireParamRights wants the author of a policy or a binding to be able to read its parameters,
// since a policy can show them in its messages, or copy them into an object.
func requireParamRights(authz authorizer.UnconditionalAuthorizer) step {
	return func(ctx context.Context, w *registry.Write) error {
		if w.Subresource != "" {
			return nil
		}
		if kind := paramKindOf(w.Object); kind != nil && !equality.Semantic.DeepEqual(kind, paramKindOf(w.Old)) {
			if !may(ctx, authz, w, rightToRead(w, kind, &admissionv1.ParamRef{})) {
				return forbidField(w, "spec.paramKind", fmt.Sprintf(
					`user %q must have "get" permission on all objects of the referenced paramKind (kind=%s, apiVersion=%s)`, w.User.GetName(), kind.Kind, kind.APIVersion))
			}
		}
		if b := bindingOf(w.View, w.Object); b.Ref != nil && !equality.Semantic.DeepEqual(b, bindingOf(w.View, w.Old)) {
			if !may(ctx, authz, w, rightToRead(w, b.Kind, b.Ref)) {
				return forbidField(w, "spec.paramRef", b.refusal(w.User.GetName()))
			}
		}
		return nil
	}
}

func paramKindOf(obj store.Object) *admissionv1.ParamKind {
	switch policy := obj.(type) {
	case *admissionv1.ValidatingAdmissionPolicy:
		if policy != nil {
			return policy.Spec.ParamKind
		}
	case *admissionv1.MutatingAdmissionPolicy:
		if policy != nil {
			return policy.Spec.ParamKind
		}
	}
	return nil
}

// A paramBinding is what a binding lets its policy read.
type paramBinding struct {
	Policy string
	Kind   *admissionv1.ParamKind // nil until a policy says
	Ref    *admissionv1.ParamRef
}

func bindingOf(view store.Reader, obj store.Object) paramBinding {
	switch b := obj.(type) {
	case *admissionv1.ValidatingAdmissionPolicyBinding:
		return paramBinding{b.Spec.PolicyName, paramKindOf(store.Get[*admissionv1.ValidatingAdmissionPolicy](view, "", b.Spec.PolicyName)), b.Spec.ParamRef}
	case *admissionv1.MutatingAdmissionPolicyBinding:
		return paramBinding{b.Spec.PolicyName, paramKindOf(store.Get[*admissionv1.MutatingAdmissionPolicy](view, "", b.Spec.PolicyName)), b.Spec.ParamRef}
	}
	return paramBinding{}
}

func (b paramBinding) refusal(user string) string {
	if b.Kind == nil {
		return fmt.Sprintf(`no policy %s names a paramKind, and user %q does not have "get" permission for all groups, versions and resources`, b.Policy, user)
	}
	return fmt.Sprintf(`user %q does not have "get" permission on the object referenced by paramRef`, user)
}

// rightToRead covers all that kind and ref could come to mean. What is not known yet could be anything.
func rightToRead(w *registry.Write, kind *admissionv1.ParamKind, ref *admissionv1.ParamRef) authorizer.AttributesRecord {
	right := authorizer.AttributesRecord{
		Verb: "get", APIGroup: "*", APIVersion: "*", Resource: "*", Namespace: cmp.Or(ref.Namespace, "*"), Name: cmp.Or(ref.Name, "*"),
	}
	if kind != nil {
		gvk := schema.FromAPIVersionAndKind(kind.APIVersion, kind.Kind)
		right.APIGroup, right.APIVersion = gvk.Group, gvk.Version
		if resource := w.Registry.Catalog().Kind(gvk.GroupKind()); resource != nil {
			if right.Resource = resource.Plural; !resource.Namespaced {
				right.Namespace = "" // or a role in the namespace that ref names would do
			}
		}
	}
	return right
}
