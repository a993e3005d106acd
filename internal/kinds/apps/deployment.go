package apps

import (
	"cmp"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/registry"
)

// Deployments serves deployments.
var Deployments = registry.Define(registry.Kind[*appsv1.Deployment]{
	Names:      registry.Names{Group: appsv1.GroupName, Version: "v1", Plural: "deployments", Namespaced: true, Short: []string{"deploy"}, Categories: []string{"all"}},
	Generation: true,
	Status:     registry.Status(func(o *appsv1.Deployment) *appsv1.DeploymentStatus { return &o.Status }, nil),
	Scale: scale(func(o *appsv1.Deployment) (**int32, int32, *metav1.LabelSelector) {
		return &o.Spec.Replicas, o.Status.Replicas, o.Spec.Selector
	}),
	Default: func(d *appsv1.Deployment) {
		spec := &d.Spec
		spec.Replicas = cmp.Or(spec.Replicas, new(int32(1)))
		spec.RevisionHistoryLimit = cmp.Or(spec.RevisionHistoryLimit, new(int32(10)))
		spec.ProgressDeadlineSeconds = cmp.Or(spec.ProgressDeadlineSeconds, new(int32(600)))
		spec.Strategy.Type = cmp.Or(spec.Strategy.Type, appsv1.RollingUpdateDeploymentStrategyType)
		if spec.Strategy.Type == appsv1.RollingUpdateDeploymentStrategyType {
			r := cmp.Or(spec.Strategy.RollingUpdate, &appsv1.RollingUpdateDeployment{})
			r.MaxUnavailable = cmp.Or(r.MaxUnavailable, new(intstr.FromString("25%")))
			r.MaxSurge = cmp.Or(r.MaxSurge, new(intstr.FromString("25%")))
			spec.Strategy.RollingUpdate = r
		}
	},
})

func scale[T registry.Object](fields func(T) (**int32, int32, *metav1.LabelSelector)) *registry.Scale[T] {
	return &registry.Scale[T]{
		Get: func(obj T) (autoscalingv1.ScaleSpec, autoscalingv1.ScaleStatus, error) {
			wanted, current, selector := fields(obj)
			s, err := metav1.LabelSelectorAsSelector(selector)
			if err != nil {
				return autoscalingv1.ScaleSpec{}, autoscalingv1.ScaleStatus{}, err
			}
			return autoscalingv1.ScaleSpec{Replicas: ptr.Deref(*wanted, 1)}, autoscalingv1.ScaleStatus{Replicas: current, Selector: s.String()}, nil
		},
		Set: func(obj T, replicas int32) error { wanted, _, _ := fields(obj); *wanted = &replicas; return nil },
	}
}
