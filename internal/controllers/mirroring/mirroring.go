// Package mirroring copies the Endpoints that users write into EndpointSlices, which are all that proxies read.
package mirroring

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	utilnet "k8s.io/utils/net"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/endpointslice"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/store"
)

const (
	manager = "endpointslicemirroring-controller.k8s.io"
	// leaderAnnotation marks an Endpoints object that serves as a lock.
	leaderAnnotation = "control-plane.alpha.kubernetes.io/leader"
)

// New returns a controller that mirrors at most perSubset addresses of each subset.
func New(perSubset int) control.Controller {
	return control.ForName[*corev1.Endpoints]("endpointslice-mirroring", func(v *control.View, namespace, name string) []control.Action {
		return plan(v, namespace, name, perSubset)
	}).As("endpointslicemirroring-controller")
}

func plan(v *control.View, namespace, name string, perSubset int) []control.Action {
	set := labels.Set{discoveryv1.LabelServiceName: name, discoveryv1.LabelManagedBy: manager}
	e := store.Get[*corev1.Endpoints](v, namespace, name)
	if e == nil || !mirrored(v, e) {
		return endpointslice.Pack(v, &corev1.Endpoints{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}, set, nil, perSubset)
	}
	var groups []*endpointslice.Group
	skipped := 0
	for i := range e.Subsets {
		subset := &e.Subsets[i]
		addresses := slices.Concat(subset.Addresses, subset.NotReadyAddresses)
		skipped += max(len(addresses)-perSubset, 0)
		ports := portsOf(subset)
		for j, address := range addresses[:min(len(addresses), perSubset)] {
			groups = add(groups, ports, address, j < len(subset.Addresses))
		}
	}
	writes := endpointslice.Pack(v, e, labels.Merge(e.Labels, set), groups, perSubset)
	if skipped > 0 && len(writes) > 0 {
		writes = append(writes, control.Warning(e, "TooManyAddressesToMirror", "%d addresses are not mirrored, as a subset may have at most %d", skipped, perSubset))
	}
	return writes
}

// mirrored reports whether e is all that is known of a Service's endpoints.
func mirrored(v *control.View, e *corev1.Endpoints) bool {
	if _, isLock := e.Annotations[leaderAnnotation]; isLock || e.Labels[discoveryv1.LabelSkipMirror] == "true" || slices.Contains(e.Finalizers, metav1.FinalizerDeleteDependents) {
		return false
	}
	svc := store.Get[*corev1.Service](v, e.Namespace, e.Name)
	return svc != nil && len(svc.Spec.Selector) == 0 && svc.Spec.Type != corev1.ServiceTypeExternalName
}

func portsOf(subset *corev1.EndpointSubset) []discoveryv1.EndpointPort {
	return workload.Map(subset.Ports, func(p corev1.EndpointPort) discoveryv1.EndpointPort {
		return discoveryv1.EndpointPort{Name: &p.Name, Protocol: &p.Protocol, Port: &p.Port, AppProtocol: p.AppProtocol}
	})
}

// add puts an address in the group for its IP family and ports.
func add(groups []*endpointslice.Group, ports []discoveryv1.EndpointPort, address corev1.EndpointAddress, ready bool) []*endpointslice.Group {
	ip, family := utilnet.ParseIPSloppy(address.IP), discoveryv1.AddressTypeIPv4
	if utilnet.IsIPv6(ip) {
		family = discoveryv1.AddressTypeIPv6
	}
	endpoint := &discoveryv1.Endpoint{
		Addresses: []string{ip.String()}, Conditions: discoveryv1.EndpointConditions{Ready: &ready}, TargetRef: address.TargetRef, NodeName: address.NodeName,
	}
	if address.Hostname != "" {
		endpoint.Hostname = &address.Hostname
	}
	return endpointslice.Add(groups, family, ports, endpoint)
}
