package networking

import (
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// IngressClasses say which controller serves an Ingress.
var IngressClasses = registry.Define(registry.Kind[*networkingv1.IngressClass]{
	Names:      registry.Names{Group: networkingv1.GroupName, Version: "v1", Plural: "ingressclasses"},
	Generation: true,
	Default: func(class *networkingv1.IngressClass) {
		if class.Spec.Parameters != nil {
			podspec.FillPointer(&class.Spec.Parameters.Scope, networkingv1.IngressClassParametersReferenceScopeCluster)
		}
	},
	Validate: func(c check.Check, class, old *networkingv1.IngressClass) {
		c.MaxLength("spec.controller", class.Spec.Controller, 250)
		c.Add(validation.IsDomainPrefixedPath(c.Path("spec.controller"), class.Spec.Controller))
		check.Optional(c, "spec.parameters", class.Spec.Parameters, validateParameters)
		if old != nil {
			c.Unchanged("spec.controller", class.Spec.Controller, old.Spec.Controller)
		}
	},
	Columns: []registry.Column[*networkingv1.IngressClass]{
		{Name: "Controller", Value: func(class *networkingv1.IngressClass) any { return class.Spec.Controller }},
		{Name: "Parameters", Value: classParameters},
		{Name: "Age"},
	},
})

func validateParameters(c check.Check, ref *networkingv1.IngressClassParametersReference) {
	const namespaced, cluster = networkingv1.IngressClassParametersReferenceScopeNamespace, networkingv1.IngressClassParametersReferenceScopeCluster
	validateReference(c, ref.APIGroup, ref.Kind, ref.Name)
	switch scope := ptr.Deref(ref.Scope, ""); {
	case !check.OneOf(c, "scope", scope, cluster, namespaced):
	case scope == namespaced:
		c.Is("namespace", ptr.Deref(ref.Namespace, ""), validation.IsDNS1123Label)
	default:
		c.Forbid("namespace", ref.Namespace != nil, "may not be set when `scope` is 'Cluster'")
	}
}

func classParameters(class *networkingv1.IngressClass) any {
	ref := class.Spec.Parameters
	if ref == nil {
		return "<none>"
	}
	return schema.GroupKind{Group: ptr.Deref(ref.APIGroup, ""), Kind: ref.Kind}.String() + "/" + ref.Name
}
