package networking

import (
	"path"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// IPAddresses record who holds an address. Each is named for it, so no two can hold the same.
var IPAddresses = registry.Define(registry.Kind[*networkingv1.IPAddress]{
	Names:     registry.Names{Group: networkingv1.GroupName, Version: "v1", Plural: "ipaddresses", Short: []string{"ip"}},
	ValidName: isCanonicalIP,
	Validate: func(c check.Check, ip, old *networkingv1.IPAddress) {
		parent := ip.Spec.ParentRef
		if old != nil {
			c.Unchanged("spec.parentRef", parent, old.Spec.ParentRef)
		}
		if c.Require("spec.parentRef", parent != nil) {
			c.IfSet("spec.parentRef.group", parent.Group, validation.IsDNS1123Subdomain)
			c.Is("spec.parentRef.resource", parent.Resource, content.IsPathSegmentName)
			c.IfSet("spec.parentRef.namespace", parent.Namespace, content.IsPathSegmentName)
			c.Is("spec.parentRef.name", parent.Name, content.IsPathSegmentName)
		}
	},
	Columns: []registry.Column[*networkingv1.IPAddress]{{Name: "ParentRef", Value: parentOf}},
})

// isCanonicalIP allows each address one spelling.
func isCanonicalIP(name string, _ bool) (faults []string) {
	for _, fault := range validation.IsValidIP(nil, name) {
		faults = append(faults, fault.Detail)
	}
	return faults
}

func parentOf(ip *networkingv1.IPAddress) any {
	parent := ip.Spec.ParentRef
	if parent == nil {
		return "<none>"
	}
	return path.Join(strings.ToLower(schema.GroupResource{Group: parent.Group, Resource: parent.Resource}.String()), parent.Namespace, parent.Name)
}
