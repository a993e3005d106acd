package watch

import (
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/outline"
)

// trim drops what no network service reads, since every node holds every object.
func trim(object any) (any, error) {
	switch o := object.(type) {
	case *corev1.Pod:
		return outline.Of(o), nil // a stock server sends it whole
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

func identity(m metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: m.Namespace, Name: m.Name, UID: m.UID, ResourceVersion: m.ResourceVersion,
		CreationTimestamp: m.CreationTimestamp, Labels: m.Labels,
	}
}
