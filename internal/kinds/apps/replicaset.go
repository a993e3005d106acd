package apps

import (
	"cmp"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/registry"
)

// ReplicaSets serves replicasets.
var ReplicaSets = registry.Define(registry.Kind[*appsv1.ReplicaSet]{
	Names:      registry.Names{Group: appsv1.GroupName, Version: "v1", Plural: "replicasets", Namespaced: true, Short: []string{"rs"}, Categories: []string{"all"}},
	Generation: true,
	Status:     registry.Status(func(o *appsv1.ReplicaSet) *appsv1.ReplicaSetStatus { return &o.Status }, nil),
	Scale: scale(func(o *appsv1.ReplicaSet) (**int32, int32, *metav1.LabelSelector) {
		return &o.Spec.Replicas, o.Status.Replicas, o.Spec.Selector
	}),
	Default: func(d *appsv1.ReplicaSet) {
		d.Spec.Replicas = cmp.Or(d.Spec.Replicas, new(int32(1)))
	},
})
