package networking

import (
	networkingv1 "k8s.io/api/networking/v1"

	"proa.dev/proa/internal/registry"
)

// Ingresses serves ingresses.
var Ingresses = registry.Define(registry.Kind[*networkingv1.Ingress]{
	Names:      registry.Names{Group: networkingv1.GroupName, Version: "v1", Plural: "ingresses", Namespaced: true, Short: []string{"ing"}},
	Generation: true,
	Status:     registry.Status(func(o *networkingv1.Ingress) *networkingv1.IngressStatus { return &o.Status }, nil),
})
