package networking

import (
	networkingv1 "k8s.io/api/networking/v1"

	"proa.dev/proa/internal/registry"
)

// ServiceCIDRs serves servicecidrs.
var ServiceCIDRs = registry.Define(registry.Kind[*networkingv1.ServiceCIDR]{
	Names:  registry.Names{Group: networkingv1.GroupName, Version: "v1", Plural: "servicecidrs"},
	Status: registry.Status(func(o *networkingv1.ServiceCIDR) *networkingv1.ServiceCIDRStatus { return &o.Status }, nil),
})
