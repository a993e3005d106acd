package networking

import (
	networkingv1 "k8s.io/api/networking/v1"

	"proa.dev/proa/internal/registry"
)

// IPAddresses serves ipaddresses.
var IPAddresses = registry.Define(registry.Kind[*networkingv1.IPAddress]{
	Names:     registry.Names{Group: networkingv1.GroupName, Version: "v1", Plural: "ipaddresses", Short: []string{"ip"}},
	ValidName: func(string, bool) []string { return nil },
})
