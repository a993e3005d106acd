package networking

import (
	networkingv1 "k8s.io/api/networking/v1"

	"proa.dev/proa/internal/registry"
)

// NetworkPolicies serves networkpolicies.
var NetworkPolicies = registry.Define(registry.Kind[*networkingv1.NetworkPolicy]{
	Names:      registry.Names{Group: networkingv1.GroupName, Version: "v1", Plural: "networkpolicies", Namespaced: true, Short: []string{"netpol"}},
	Generation: true,
})
