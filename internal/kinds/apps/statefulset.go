package apps

import (
	"cmp"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"proa.dev/proa/internal/registry"
)

// StatefulSets serves statefulsets.
var StatefulSets = registry.Define(registry.Kind[*appsv1.StatefulSet]{
	Names:      registry.Names{Group: appsv1.GroupName, Version: "v1", Plural: "statefulsets", Namespaced: true, Short: []string{"sts"}, Categories: []string{"all"}},
	Generation: true,
	Status:     registry.Status(func(o *appsv1.StatefulSet) *appsv1.StatefulSetStatus { return &o.Status }, nil),
	Scale: scale(func(o *appsv1.StatefulSet) (**int32, int32, *metav1.LabelSelector) {
		return &o.Spec.Replicas, o.Status.Replicas, o.Spec.Selector
	}),
	Default: func(d *appsv1.StatefulSet) {
		spec := &d.Spec
		spec.Replicas = cmp.Or(spec.Replicas, new(int32(1)))
		spec.RevisionHistoryLimit = cmp.Or(spec.RevisionHistoryLimit, new(int32(10)))
		spec.PodManagementPolicy = cmp.Or(spec.PodManagementPolicy, appsv1.OrderedReadyPodManagement)
		s := &spec.UpdateStrategy
		if s.Type == "" {
			s.Type = appsv1.RollingUpdateStatefulSetStrategyType
			s.RollingUpdate = cmp.Or(s.RollingUpdate, &appsv1.RollingUpdateStatefulSetStrategy{})
		}
		if r := s.RollingUpdate; r != nil && s.Type == appsv1.RollingUpdateStatefulSetStrategyType {
			r.Partition = cmp.Or(r.Partition, new(int32(0)))
			r.MaxUnavailable = cmp.Or(r.MaxUnavailable, new(intstr.FromInt32(1)))
		}
		p := cmp.Or(spec.PersistentVolumeClaimRetentionPolicy, &appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{})
		p.WhenDeleted = cmp.Or(p.WhenDeleted, appsv1.RetainPersistentVolumeClaimRetentionPolicyType)
		p.WhenScaled = cmp.Or(p.WhenScaled, appsv1.RetainPersistentVolumeClaimRetentionPolicyType)
		spec.PersistentVolumeClaimRetentionPolicy = p
	},
})
