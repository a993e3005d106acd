package watch

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// trim drops what no network service reads, since every node holds every object.
func trim(object any) (any, error) {
	switch o := object.(type) {
	case *corev1.Pod:
		return TrimPod(o), nil
	case *corev1.Node:
		return &corev1.Node{
			ObjectMeta: identity(o.ObjectMeta),
			Spec:       corev1.NodeSpec{PodCIDRs: o.Spec.PodCIDRs, Taints: o.Spec.Taints},
			Status:     corev1.NodeStatus{Addresses: o.Status.Addresses},
		}, nil
	case *discoveryv1.EndpointSlice:
		o.ObjectMeta = identity(o.ObjectMeta)
		for i := range o.Endpoints {
			o.Endpoints[i].TargetRef = nil
		}
	case metav1.Object:
		o.SetManagedFields(nil)
		delete(o.GetAnnotations(), corev1.LastAppliedConfigAnnotation)
	}
	return object, nil
}

// TrimPod returns as much of pod as a Cluster keeps. The ports of all its containers are under one.
func TrimPod(pod *corev1.Pod) *corev1.Pod {
	var ports []corev1.ContainerPort
	for _, c := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		ports = append(ports, c.Ports...)
	}
	return &corev1.Pod{
		ObjectMeta: identity(pod.ObjectMeta),
		Spec:       corev1.PodSpec{NodeName: pod.Spec.NodeName, HostNetwork: pod.Spec.HostNetwork, Containers: []corev1.Container{{Ports: ports}}},
		Status:     corev1.PodStatus{Phase: pod.Status.Phase, PodIPs: pod.Status.PodIPs},
	}
}

func identity(m metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: m.Namespace, Name: m.Name, UID: m.UID, ResourceVersion: m.ResourceVersion,
		CreationTimestamp: m.CreationTimestamp, Labels: m.Labels,
	}
}
