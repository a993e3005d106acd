// Package services finds where a Service is answered. Webhooks and aggregated servers are reached at
// their endpoints' own addresses, so a server needs no Service proxy on its machine.
package services

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/url"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/store"
)

// A Resolver is a webhook.ServiceResolver that reads a store.
type Resolver struct{ Store *store.Store }

// ResolveEndpoint returns the https URL of one ready endpoint, picked at random.
func (r Resolver) ResolveEndpoint(namespace, name string, port int32) (*url.URL, error) {
	addresses, err := Addresses(r.Store.Snapshot(), namespace, name, port)
	if err != nil {
		return nil, err
	}
	return &url.URL{Scheme: "https", Host: addresses[rand.N(len(addresses))]}, nil
}

// Unreachable says why a Service leads nowhere.
type Unreachable struct {
	Reason  string // as an APIService's condition gives it
	Message string
}

func (u *Unreachable) Error() string { return u.Message }

// Addresses returns host:port for each ready endpoint behind a Service's TCP port. If there is none,
// the error is an *Unreachable.
func Addresses(view store.Reader, namespace, name string, port int32) ([]string, error) {
	fail := func(reason, format string, args ...any) ([]string, error) {
		return nil, &Unreachable{reason, fmt.Sprintf(format, args...)}
	}
	service := store.Get[*corev1.Service](view, namespace, name)
	if service == nil {
		return fail("ServiceNotFound", "service %q not found in namespace %q", name, namespace)
	}
	if service.Spec.Type == corev1.ServiceTypeExternalName {
		return []string{join(service.Spec.ExternalName, port)}, nil
	}
	i := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return p.Port == port && p.Protocol == corev1.ProtocolTCP })
	if i < 0 {
		return fail("ServicePortError", "service %q in namespace %q has no TCP port %d", name, namespace, port)
	}
	endpointSlices := store.Find[*discoveryv1.EndpointSlice](view, namespace, store.Label(discoveryv1.LabelServiceName, name))
	if len(endpointSlices) == 0 {
		return fail("EndpointsNotFound", "no endpoints available for service %q in namespace %q: it has no EndpointSlice", name, namespace)
	}
	var addresses []string
	for _, slice := range endpointSlices {
		// The second family of a dual-stack Service may be one that this machine can't route.
		if families := service.Spec.IPFamilies; len(families) < 2 || string(slice.AddressType) == string(families[0]) {
			addresses = append(addresses, ready(slice, service.Spec.Ports[i].Name)...)
		}
	}
	if len(addresses) == 0 {
		return fail("MissingEndpoints", "no endpoints available for service %q in namespace %q: none is ready on port %d", name, namespace, port)
	}
	return addresses, nil
}

func ready(slice *discoveryv1.EndpointSlice, portName string) (addresses []string) {
	i := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool { return ptr.Deref(p.Name, "") == portName && p.Port != nil })
	if i < 0 {
		return nil
	}
	for _, e := range slice.Endpoints {
		if ptr.Deref(e.Conditions.Ready, true) && len(e.Addresses) > 0 {
			addresses = append(addresses, join(e.Addresses[0], *slice.Ports[i].Port))
		}
	}
	return addresses
}

func join(host string, port int32) string { return net.JoinHostPort(host, strconv.Itoa(int(port))) }
