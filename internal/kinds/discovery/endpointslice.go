// Package discovery defines the kinds of discovery.k8s.io.
package discovery

import (
	"cmp"
	"maps"
	"net"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// EndpointSlices each list some of the addresses behind a Service.
var EndpointSlices = registry.Define(registry.Kind[*discoveryv1.EndpointSlice]{
	Names:      registry.Names{Group: discoveryv1.GroupName, Version: "v1", Plural: "endpointslices", Namespaced: true},
	Generation: true,
	Default: func(slice *discoveryv1.EndpointSlice) {
		for i := range slice.Ports {
			podspec.FillPointer(&slice.Ports[i].Name, "")
			podspec.FillPointer(&slice.Ports[i].Protocol, corev1.ProtocolTCP)
		}
	},
	Prepare: func(_ *registry.Write, slice, old *discoveryv1.EndpointSlice) error {
		for i := range slice.Endpoints {
			if slice.Endpoints[i].DeprecatedTopology != nil { // only v1beta1 could write it
				slice.Endpoints[i].DeprecatedTopology = nil
			}
		}
		if old != nil && !maps.Equal(slice.Labels, old.Labels) { // they say whose slice it is
			slice.Generation = old.Generation + 1
		}
		return nil
	},
	Validate: validateSlice,
	Columns: []registry.Column[*discoveryv1.EndpointSlice]{
		{Name: "AddressType", Value: func(slice *discoveryv1.EndpointSlice) any { return string(slice.AddressType) }},
		{Name: "Ports", Value: ports},
		{Name: "Endpoints", Value: addresses},
		{Name: "Age"},
	},
})

func validateSlice(c check.Check, slice, old *discoveryv1.EndpointSlice) {
	check.OneOf(c, "addressType", slice.AddressType, discoveryv1.AddressTypeFQDN, discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6)
	if old != nil {
		c.Unchanged("addressType", slice.AddressType, old.AddressType)
	} else if slice.AddressType == discoveryv1.AddressTypeFQDN {
		c.Warn("addressType", "FQDN endpoints are deprecated")
	}
	if c.MaxItems("endpoints", len(slice.Endpoints), 1000) {
		check.Each(c, "endpoints", slice.Endpoints, func(c check.Check, e *discoveryv1.Endpoint) { validateEndpoint(c, e, slice.AddressType) })
	}
	if !c.MaxItems("ports", len(slice.Ports), 20_000) {
		return
	}
	check.Unique(c, "ports", slice.Ports, "name", func(port *discoveryv1.EndpointPort) string { return ptr.Deref(port.Name, "") })
	check.Each(c, "ports", slice.Ports, func(c check.Check, port *discoveryv1.EndpointPort) {
		c.IfSet("name", ptr.Deref(port.Name, ""), validation.IsDNS1123Label)
		check.NilOrOneOf(c, "protocol", port.Protocol, corev1.ProtocolSCTP, corev1.ProtocolTCP, corev1.ProtocolUDP)
		check.NilOrIs(c, "appProtocol", port.AppProtocol, content.IsLabelKey)
	})
}

func validateEndpoint(c check.Check, endpoint *discoveryv1.Endpoint, family discoveryv1.AddressType) {
	c.Require("addresses", len(endpoint.Addresses) > 0)
	c.MaxItems("addresses", len(endpoint.Addresses), 100)
	for i, address := range endpoint.Addresses {
		validateAddress(c.Field("addresses"), i, address, family)
	}
	check.NilOrIs(c, "nodeName", endpoint.NodeName, validation.IsDNS1123Subdomain)
	check.NilOrIs(c, "hostname", endpoint.Hostname, validation.IsDNS1123Label)
	check.Optional(c, "hints", endpoint.Hints, func(c check.Check, hints *discoveryv1.EndpointHints) {
		c.MaxItems("forZones", len(hints.ForZones), 8)
		check.Unique(c, "forZones", hints.ForZones, "name", func(zone *discoveryv1.ForZone) string { return zone.Name })
		check.Each(c, "forZones", hints.ForZones, func(c check.Check, zone *discoveryv1.ForZone) { c.IfSet("name", zone.Name, content.IsLabelValue) })
		c.MaxItems("forNodes", len(hints.ForNodes), 8)
		check.Unique(c, "forNodes", hints.ForNodes, "name", func(node *discoveryv1.ForNode) string { return node.Name })
		check.Each(c, "forNodes", hints.ForNodes, func(c check.Check, node *discoveryv1.ForNode) { c.Is("name", node.Name, validation.IsDNS1123Subdomain) })
	})
}

// validateAddress checks one of a list of addresses, for which list stands.
func validateAddress(list check.Check, i int, address string, family discoveryv1.AddressType) {
	c := list.Index(i)
	if family == discoveryv1.AddressTypeFQDN {
		c.Add(validation.IsFullyQualifiedDomainName(c.Path(""), address))
		return
	}
	if !c.Add(validation.IsValidIP(c.Path(""), address)) {
		return
	}
	ip := net.ParseIP(address)
	list.That("", address, (ip.To4() != nil) == (family == discoveryv1.AddressTypeIPv4), "must be an "+string(family)+" address")
	c.Reachable("", ip)
}

func ports(slice *discoveryv1.EndpointSlice) any {
	var names []string
	for _, port := range slice.Ports {
		if port.Port != nil {
			names = append(names, strconv.Itoa(int(*port.Port)))
		} else {
			names = append(names, ptr.Deref(port.Name, "*"))
		}
	}
	return cmp.Or(registry.FirstFew(names), "<unset>")
}

func addresses(slice *discoveryv1.EndpointSlice) any {
	var all []string
	for i := range slice.Endpoints {
		all = append(all, slice.Endpoints[i].Addresses...)
	}
	return cmp.Or(registry.FirstFew(all), "<unset>")
}
