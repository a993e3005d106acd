// Package endpoints lists each Service's pods in an Endpoints object, for clients older than EndpointSlices.
package endpoints

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/endpointslice"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/store"
)

const (
	managedByLabel = "endpoints.kubernetes.io/managed-by"
	manager        = "endpoint-controller"
	// capacity bounds an object that is sent whole on each change.
	capacity = 1000
)

// New returns the controller.
func New() control.Controller {
	return control.ForName[*corev1.Service]("endpoints", plan).As(manager).Ignoring(endpointslice.ChangesNoEndpoint)
}

// NewLeftovers returns the controller that deletes the Endpoints of a Service that went while no
// controller ran. Those that a user wrote stay, since their Service may be yet to come.
func NewLeftovers() control.Controller {
	return control.For("endpoints-leftovers", func(v *control.View, e *corev1.Endpoints) []control.Action {
		if e.Labels[managedByLabel] != manager || store.Get[*corev1.Service](v.Unwatched(), e.Namespace, e.Name) != nil {
			return nil
		}
		return []control.Action{workload.DeleteUnchanged(e, metav1.DeletePropagationBackground)}
	}).As(manager).Ignoring(func(e *store.Event) bool { return e.Old != nil })
}

func plan(v *control.View, namespace, name string) []control.Action {
	svc, old := store.Get[*corev1.Service](v, namespace, name), store.Get[*corev1.Endpoints](v, namespace, name)
	if svc == nil && old != nil {
		return []control.Action{control.Delete(old)}
	}
	if svc == nil || !endpointslice.Selects(svc) {
		return nil
	}
	e := &corev1.Endpoints{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	if old != nil {
		e = store.ShallowCopy(old)
	}
	members := membersOf(v, svc)
	e.Labels = endpointslice.Labels(svc, labels.Set{managedByLabel: manager})
	e.Annotations = labels.Merge(e.Annotations, nil)
	if delete(e.Annotations, corev1.EndpointsOverCapacity); len(members) > capacity {
		e.Annotations[corev1.EndpointsOverCapacity] = "truncated"
	}
	if e.Subsets = subsetsOf(svc, members[:min(len(members), capacity)]); old != nil && store.Same(e, old) {
		return nil
	}
	e.Annotations[corev1.EndpointsLastChangeTriggerTime] = v.Now().UTC().Format(time.RFC3339Nano)
	write := control.Create(e)
	if old != nil {
		write = control.Update(old, e.DeepCopyInto)
	}
	if err := v.LastFailure(); err != nil {
		return []control.Action{control.Warning(svc, "FailedToUpdateEndpoint", "Failed to update endpoint %s/%s: %v", namespace, name, err), write}
	}
	return []control.Action{write}
}

type member struct {
	pod     *corev1.Pod
	address string
	ports   []corev1.EndpointPort
	ready   bool
}

// membersOf returns the pods that serve in the Service's first IP family, the ready ones first.
func membersOf(v *control.View, svc *corev1.Service) []member {
	family := corev1.IPv4Protocol
	if len(svc.Spec.IPFamilies) > 0 {
		family = svc.Spec.IPFamilies[0]
	}
	var ready, unready []member
	for _, pod := range endpointslice.PodsOf(v, svc) {
		m := member{pod, endpointslice.AddressOf(pod, family), portsOf(svc, pod), svc.Spec.PublishNotReadyAddresses || workload.Ready(pod)}
		switch {
		case m.address == "" || len(m.ports) == 0 && len(svc.Spec.Ports) > 0:
		case pod.DeletionTimestamp != nil && !svc.Spec.PublishNotReadyAddresses:
		case m.ready:
			ready = append(ready, m)
		default:
			unready = append(unready, m)
		}
	}
	return append(ready, unready...)
}

func portsOf(svc *corev1.Service, pod *corev1.Pod) (ports []corev1.EndpointPort) {
	for i := range svc.Spec.Ports {
		port := &svc.Spec.Ports[i]
		if number, found := endpointslice.TargetPort(pod, port); found {
			ports = append(ports, corev1.EndpointPort{Name: port.Name, Protocol: port.Protocol, Port: number, AppProtocol: port.AppProtocol})
		}
	}
	return ports
}

// subsetsOf groups the members that have the same ports.
func subsetsOf(svc *corev1.Service, members []member) (subsets []corev1.EndpointSubset) {
	for _, m := range members {
		i := slices.IndexFunc(subsets, func(s corev1.EndpointSubset) bool { return slices.Equal(s.Ports, m.ports) })
		if i < 0 {
			i, subsets = len(subsets), append(subsets, corev1.EndpointSubset{Ports: m.ports})
		}
		address := corev1.EndpointAddress{
			IP: m.address, TargetRef: &corev1.ObjectReference{Kind: "Pod", Namespace: m.pod.Namespace, Name: m.pod.Name, UID: m.pod.UID},
		}
		if m.pod.Spec.NodeName != "" {
			address.NodeName = new(m.pod.Spec.NodeName)
		}
		if m.pod.Spec.Subdomain == svc.Name {
			address.Hostname = m.pod.Spec.Hostname
		}
		if m.ready {
			subsets[i].Addresses = append(subsets[i].Addresses, address)
		} else {
			subsets[i].NotReadyAddresses = append(subsets[i].NotReadyAddresses, address)
		}
	}
	return subsets
}
