package apps

import (
	"cmp"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"proa.dev/proa/internal/registry"
)

// DaemonSets serves daemonsets.
var DaemonSets = registry.Define(registry.Kind[*appsv1.DaemonSet]{
	Names:      registry.Names{Group: appsv1.GroupName, Version: "v1", Plural: "daemonsets", Namespaced: true, Short: []string{"ds"}, Categories: []string{"all"}},
	Generation: true,
	Status:     registry.Status(func(o *appsv1.DaemonSet) *appsv1.DaemonSetStatus { return &o.Status }, nil),
	Default: func(d *appsv1.DaemonSet) {
		d.Spec.RevisionHistoryLimit = cmp.Or(d.Spec.RevisionHistoryLimit, new(int32(10)))
		s := &d.Spec.UpdateStrategy
		s.Type = cmp.Or(s.Type, appsv1.RollingUpdateDaemonSetStrategyType)
		if s.Type == appsv1.RollingUpdateDaemonSetStrategyType {
			s.RollingUpdate = cmp.Or(s.RollingUpdate, &appsv1.RollingUpdateDaemonSet{})
			s.RollingUpdate.MaxUnavailable = cmp.Or(s.RollingUpdate.MaxUnavailable, new(intstr.FromInt32(1)))
			s.RollingUpdate.MaxSurge = cmp.Or(s.RollingUpdate.MaxSurge, new(intstr.FromInt32(0)))
		}
	},
})
