package discovery

import (
	discoveryv1 "k8s.io/api/discovery/v1"

	"proa.dev/proa/internal/registry"
)

// EndpointSlices serves endpointslices.
var EndpointSlices = registry.Define(registry.Kind[*discoveryv1.EndpointSlice]{
	Names:      registry.Names{Group: discoveryv1.GroupName, Version: "v1", Plural: "endpointslices", Namespaced: true},
	Generation: true,
})
