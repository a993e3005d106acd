// Package endpointslice lists the pods behind each Service that has a selector.
package endpointslice

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	utilnet "k8s.io/utils/net"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/store"
)

const manager = "endpointslice-controller.k8s.io"

// New returns a controller that puts at most perSlice endpoints in a slice.
func New(perSlice int) control.Controller {
	return control.For("endpointslice", func(v *control.View, svc *corev1.Service) []control.Action {
		return plan(v, svc, perSlice)
	}).Ignoring(ChangesNoEndpoint)
}

func plan(v *control.View, svc *corev1.Service, perSlice int) []control.Action {
	if svc.DeletionTimestamp != nil && slices.Contains(svc.Finalizers, metav1.FinalizerDeleteDependents) {
		return nil // new slices would race the garbage collector
	}
	var groups []*Group
	if Selects(svc) {
		pods := PodsOf(v, svc)
		for _, family := range svc.Spec.IPFamilies {
			groups = append(groups, groupsOf(v, svc, family, pods)...)
		}
	}
	writes := Pack(v, svc, Labels(svc, labels.Set{discoveryv1.LabelServiceName: svc.Name, discoveryv1.LabelManagedBy: manager}), groups, perSlice)
	if err := v.LastFailure(); err != nil && len(writes) > 0 {
		warning := control.Warning(svc, "FailedToUpdateEndpointSlices", "Error updating Endpoint Slices for Service %s/%s: %v", svc.Namespace, svc.Name, err)
		return append([]control.Action{warning}, writes...)
	}
	return writes
}

// Selects reports whether a Service's endpoints are the pods that it selects.
func Selects(svc *corev1.Service) bool {
	return len(svc.Spec.Selector) > 0 && svc.Spec.Type != corev1.ServiceTypeExternalName
}

// PodsOf returns the pods that a Service selects and that have an address.
func PodsOf(v *control.View, svc *corev1.Service) []*corev1.Pod {
	return workload.Filter(store.Matching[*corev1.Pod](v, svc.Namespace, labels.SelectorFromValidatedSet(svc.Spec.Selector)), hasAddress)
}

// AddressOf returns a pod's address in one IP family, or "".
func AddressOf(pod *corev1.Pod, family corev1.IPFamily) string {
	for _, ip := range pod.Status.PodIPs {
		if utilnet.IsIPv6String(ip.IP) == (family == corev1.IPv6Protocol) {
			return utilnet.ParseIPSloppy(ip.IP).String()
		}
	}
	return ""
}

// groupsOf returns the endpoints of one IP family. Pods differ in their ports when they give
// different numbers to a named one. With no pods there is an empty group, whose slice tells a proxy
// that the Service has been seen to.
func groupsOf(v *control.View, svc *corev1.Service, family corev1.IPFamily, pods []*corev1.Pod) (groups []*Group) {
	var all []*discoveryv1.Endpoint
	for _, pod := range pods {
		endpoint := endpointOf(v, svc, family, pod)
		if endpoint == nil {
			continue
		}
		groups = Add(groups, discoveryv1.AddressType(family), portsOf(svc, pod), endpoint)
		all = append(all, endpoint)
	}
	if len(groups) == 0 {
		return []*Group{{Type: discoveryv1.AddressType(family)}}
	}
	addHints(v, svc, all)
	return groups
}

func endpointOf(v *control.View, svc *corev1.Service, family corev1.IPFamily, pod *corev1.Pod) *discoveryv1.Endpoint {
	address := AddressOf(pod, family)
	if address == "" {
		return nil
	}
	serving, terminating := workload.Ready(pod), pod.DeletionTimestamp != nil
	endpoint := &discoveryv1.Endpoint{
		Addresses: []string{address},
		Conditions: discoveryv1.EndpointConditions{
			Ready: new(serving && !terminating || svc.Spec.PublishNotReadyAddresses), Serving: &serving, Terminating: &terminating,
		},
		TargetRef: &corev1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
	}
	if pod.Spec.Hostname != "" && pod.Spec.Subdomain == svc.Name {
		endpoint.Hostname = &pod.Spec.Hostname
	}
	if pod.Spec.NodeName == "" {
		return endpoint
	}
	endpoint.NodeName = &pod.Spec.NodeName
	node := store.Get[*corev1.Node](v, "", pod.Spec.NodeName)
	switch {
	case node == nil && !svc.Spec.PublishNotReadyAddresses:
		return nil // the pod went with its node, and its address may be another's by now
	case node != nil && zoneOf(node) != "":
		endpoint.Zone = new(zoneOf(node))
	}
	return endpoint
}

func portsOf(svc *corev1.Service, pod *corev1.Pod) (ports []discoveryv1.EndpointPort) {
	for i := range svc.Spec.Ports {
		port := &svc.Spec.Ports[i]
		if number, found := TargetPort(pod, port); found {
			ports = append(ports, discoveryv1.EndpointPort{Name: &port.Name, Protocol: &port.Protocol, Port: &number, AppProtocol: port.AppProtocol})
		}
	}
	return ports
}

// TargetPort returns the port of pod that a Service's port leads to.
func TargetPort(pod *corev1.Pod, port *corev1.ServicePort) (int32, bool) {
	if port.TargetPort.Type == intstr.Int {
		return port.TargetPort.IntVal, true
	}
	for list, containers := range [][]corev1.Container{pod.Spec.Containers, pod.Spec.InitContainers} {
		for i := range containers {
			if list > 0 && ptr.Deref(containers[i].RestartPolicy, "") != corev1.ContainerRestartPolicyAlways {
				continue // of the init containers, only sidecars serve
			}
			for _, p := range containers[i].Ports {
				if p.Name == port.TargetPort.StrVal && p.Protocol == port.Protocol {
					return p.ContainerPort, true
				}
			}
		}
	}
	return 0, false
}

// Labels returns a Service's labels and more, for the objects that list its endpoints.
func Labels(svc *corev1.Service, more labels.Set) labels.Set {
	set := labels.Merge(svc.Labels, more)
	if delete(set, corev1.IsHeadlessService); svc.Spec.ClusterIP == corev1.ClusterIPNone {
		set[corev1.IsHeadlessService] = ""
	}
	return set
}

func hasAddress(pod *corev1.Pod) bool { return len(pod.Status.PodIPs) > 0 && !workload.Finished(pod) }

// ChangesNoEndpoint is true of pods that have yet to start, and of nodes' heartbeats.
func ChangesNoEndpoint(e *store.Event) bool {
	if e.New == nil {
		return false
	}
	switch is := e.New.Object.(type) {
	case *corev1.Pod:
		return !hasAddress(is) && (e.Old == nil || !hasAddress(e.Old.Object.(*corev1.Pod)))
	case *corev1.Node:
		return e.Old != nil && maps.Equal(is.Labels, e.Old.Object.GetLabels()) && capacityOf(is) == capacityOf(e.Old.Object.(*corev1.Node))
	}
	return false
}
