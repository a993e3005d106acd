package networking

import (
	networkingv1 "k8s.io/api/networking/v1"

	"proa.dev/proa/internal/registry"
)

// IngressClasses serves ingressclasses.
var IngressClasses = registry.Define(registry.Kind[*networkingv1.IngressClass]{
	Names:      registry.Names{Group: networkingv1.GroupName, Version: "v1", Plural: "ingressclasses"},
	Generation: true,
})
