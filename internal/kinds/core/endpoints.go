package core

import (
	"fmt"
	"net"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// Endpoints list the addresses behind the Service of the same name. EndpointSlices have replaced them.
var Endpoints = registry.Define(registry.Kind[*corev1.Endpoints]{
	Names:          namespaced("endpoints", "ep"),
	CreateOnUpdate: true,
	Default: func(e *corev1.Endpoints) {
		for _, subset := range e.Subsets {
			for i := range subset.Ports {
				podspec.Fill(&subset.Ports[i].Protocol, corev1.ProtocolTCP)
			}
		}
	},
	Validate: func(c check.Check, e, _ *corev1.Endpoints) { check.Each(c, "subsets", e.Subsets, validateSubset) },
	Columns:  []registry.Column[*corev1.Endpoints]{{Name: "Endpoints", Value: endpointsCell}, {Name: "Age"}},
})

func validateSubset(c check.Check, subset *corev1.EndpointSubset) {
	if len(subset.Addresses)+len(subset.NotReadyAddresses) == 0 {
		c.Required("", "must specify `addresses` or `notReadyAddresses`")
	}
	validateAddress := func(c check.Check, address *corev1.EndpointAddress) {
		validateReachable(c, "ip", address.IP)
		c.IfSet("hostname", address.Hostname, podspec.Label)
		check.NilOrIs(c, "nodeName", address.NodeName, podspec.Subdomain)
	}
	check.Each(c, "addresses", subset.Addresses, validateAddress)
	check.Each(c, "notReadyAddresses", subset.NotReadyAddresses, validateAddress)
	check.Each(c, "ports", subset.Ports, func(c check.Check, port *corev1.EndpointPort) {
		validatePortName(c, port.Name, len(subset.Ports))
		podspec.Port(c, "port", port.Port)
		podspec.Protocol(c, "protocol", port.Protocol)
		check.NilOrIs(c, "appProtocol", port.AppProtocol, content.IsLabelKey)
	})
}

func endpointsCell(e *corev1.Endpoints) any {
	if len(e.Subsets) == 0 {
		return none
	}
	const few = 3
	var shown []string
	total := 0
	for _, subset := range e.Subsets {
		// There is one for each port of each address, which may be too many to spell out.
		n := len(subset.Addresses) * max(1, len(subset.Ports))
		for i := range min(n, few-len(shown)) {
			cell := subset.Addresses[i%len(subset.Addresses)].IP
			if len(subset.Ports) > 0 {
				cell = net.JoinHostPort(cell, strconv.Itoa(int(subset.Ports[i/len(subset.Addresses)].Port)))
			}
			shown = append(shown, cell)
		}
		total += n
	}
	if total > few {
		return fmt.Sprintf("%s + %d more...", strings.Join(shown, ","), total-few)
	}
	return strings.Join(shown, ",")
}
