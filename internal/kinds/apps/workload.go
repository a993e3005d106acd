// Package apps defines the kinds of the apps group: the workloads that keep pods running, and the
// history of their templates.
package apps

import (
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// names returns the names of a workload, which kubectl get all shows.
func names(plural, short string) registry.Names {
	return registry.Names{
		Group: appsv1.GroupName, Version: "v1", Plural: plural, Namespaced: true,
		Short: []string{short}, Categories: []string{"all"},
	}
}

// pods is what all workloads have in common: a template, and a selector for the pods made from it.
type pods struct {
	selector *metav1.LabelSelector
	template *corev1.PodTemplateSpec
}

// validatePods checks the selector and the template of a workload. old is nil on create.
func validatePods[T registry.Object](c check.Check, podsOf func(T) pods, obj, old T) {
	now, was := podsOf(obj), podsOf(old)
	if c.Require("spec.selector", now.selector != nil) {
		c.Selector("spec.selector", now.selector)
		c.That("spec.selector", now.selector, len(now.selector.MatchLabels)+len(now.selector.MatchExpressions) > 0,
			"an empty selector would adopt every pod")
	}
	if was.template != nil {
		c.Unchanged("spec.selector", now.selector, was.selector)
	}
	podspec.ValidateSelected(c.Field("spec"), now.selector, now.template)
	podspec.ValidateTemplate(c.Field("spec.template"), now.template, was.template)
	podspec.ValidateKeptRunning(c.Field("spec.template.spec"), &now.template.Spec)
}

// podColumns returns the columns that -o wide adds for a workload.
func podColumns[T registry.Object](podsOf func(T) pods) []registry.Column[T] {
	return []registry.Column[T]{
		{Name: "Containers", Wide: true, Value: func(obj T) any { return podspec.Containers(podsOf(obj).template) }},
		{Name: "Images", Wide: true, Value: func(obj T) any { return podspec.Images(podsOf(obj).template) }},
		{Name: "Selector", Wide: true, Value: func(obj T) any { return metav1.FormatLabelSelector(podsOf(obj).selector) }},
	}
}

// scale returns the scale subresource of a workload with these replica counts.
func scale[T registry.Object](podsOf func(T) pods, replicas func(T) (wanted *int32, current int32)) *registry.Scale[T] {
	return &registry.Scale[T]{
		Get: func(obj T) (spec autoscalingv1.ScaleSpec, status autoscalingv1.ScaleStatus, err error) {
			selector, err := metav1.LabelSelectorAsSelector(podsOf(obj).selector)
			if err != nil {
				return spec, status, err
			}
			wanted, current := replicas(obj)
			return autoscalingv1.ScaleSpec{Replicas: *wanted}, autoscalingv1.ScaleStatus{Replicas: current, Selector: selector.String()}, nil
		},
		Set: func(obj T, count int32) error {
			wanted, _ := replicas(obj)
			*wanted = count
			return nil
		},
	}
}

// validateCounts checks the counts that the statuses of all replicated workloads have.
func validateCounts(c check.Check, replicas, ready, available int32) {
	check.AtLeast(c, "status.replicas", replicas, 0)
	validatePart(c, "status.readyReplicas", ready, replicas)
	validatePart(c, "status.availableReplicas", available, replicas)
	c.That("status.availableReplicas", available, available <= ready, "cannot be greater than status.readyReplicas")
}

// validatePart checks a count of some of the replicas.
func validatePart(c check.Check, name string, part, replicas int32) {
	check.AtLeast(c, name, part, 0)
	c.That(name, part, part <= replicas, "cannot be greater than status.replicas")
}

// validateCollisions keeps the count from falling: it salts the hash of the template, and an
// earlier value would bring back a name that is taken.
func validateCollisions(c check.Check, count, old *int32) {
	check.NilOrAtLeast(c, "status.collisionCount", count, 0)
	c.That("status.collisionCount", ptr.Deref(count, 0), old == nil || count != nil && *count >= *old, "cannot be decremented")
}
