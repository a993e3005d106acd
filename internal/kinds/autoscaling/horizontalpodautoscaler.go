// Package autoscaling defines HorizontalPodAutoscalers, which are stored as v2 and also served as v1.
package autoscaling

import (
	"slices"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// HorizontalPodAutoscalers set the replica count of a workload from metrics.
var HorizontalPodAutoscalers = registry.Define(registry.Kind[*autoscalingv2.HorizontalPodAutoscaler]{
	Names:      names("v2"),
	Versions:   versions,
	Generation: true,
	Default:    defaultAutoscaler,
	Validate:   validateAutoscaler,
	Status: registry.Status(func(hpa *autoscalingv2.HorizontalPodAutoscaler) *autoscalingv2.HorizontalPodAutoscalerStatus {
		return &hpa.Status
	}, validateStatus),
	Columns: columns(func(hpa *autoscalingv2.HorizontalPodAutoscaler) *autoscalingv2.HorizontalPodAutoscaler { return hpa }),
})

func names(version string) registry.Names {
	return registry.Names{
		Group: autoscalingv2.GroupName, Version: version, Plural: "horizontalpodautoscalers", Namespaced: true,
		Short: []string{"hpa"}, Categories: []string{"all"},
	}
}

const defaultCPUUtilization = 80

func cpuMetric(utilization int32) autoscalingv2.MetricSpec {
	return autoscalingv2.MetricSpec{Type: autoscalingv2.ResourceMetricSourceType, Resource: &autoscalingv2.ResourceMetricSource{
		Name:   corev1.ResourceCPU,
		Target: autoscalingv2.MetricTarget{Type: autoscalingv2.UtilizationMetricType, AverageUtilization: &utilization},
	}}
}

func defaultAutoscaler(hpa *autoscalingv2.HorizontalPodAutoscaler) {
	hpa.Annotations = withoutCarried(hpa.Annotations)
	podspec.FillPointer(&hpa.Spec.MinReplicas, 1)
	if len(hpa.Spec.Metrics) == 0 {
		hpa.Spec.Metrics = []autoscalingv2.MetricSpec{cpuMetric(defaultCPUUtilization)}
	}
	if behavior := hpa.Spec.Behavior; behavior != nil {
		double := autoscalingv2.HPAScalingPolicy{Type: autoscalingv2.PercentScalingPolicy, Value: 100, PeriodSeconds: 15}
		addFour := autoscalingv2.HPAScalingPolicy{Type: autoscalingv2.PodsScalingPolicy, Value: 4, PeriodSeconds: 15}
		defaultRules(&behavior.ScaleUp, addFour, double)
		defaultRules(&behavior.ScaleDown, double)
		// The window for scaling down stays unset: the controller has a setting for it.
		podspec.FillPointer(&behavior.ScaleUp.StabilizationWindowSeconds, 0)
	}
}

func defaultRules(rules **autoscalingv2.HPAScalingRules, policies ...autoscalingv2.HPAScalingPolicy) {
	podspec.FillPointer(rules, autoscalingv2.HPAScalingRules{})
	podspec.FillPointer(&(*rules).SelectPolicy, autoscalingv2.MaxChangePolicySelect)
	if (*rules).Policies == nil {
		(*rules).Policies = policies
	}
}

func validateAutoscaler(c check.Check, hpa, _ *autoscalingv2.HorizontalPodAutoscaler) {
	spec := &hpa.Spec
	c = c.Field("spec")
	check.NilOrAtLeast(c, "minReplicas", spec.MinReplicas, 0)
	check.AtLeast(c, "maxReplicas", spec.MaxReplicas, max(1, ptr.Deref(spec.MinReplicas, 1)))
	target := &spec.ScaleTargetRef
	if version, ok := validateReference(c.Field("scaleTargetRef"), target); ok {
		c.That("scaleTargetRef.apiVersion", target.APIVersion, version.Group != "" || target.Kind == "ReplicationController", "must specify an API group")
	}
	check.Each(c, "metrics", spec.Metrics, validateMetric)
	needsNoPods := func(m autoscalingv2.MetricSpec) bool {
		return m.Type == autoscalingv2.ObjectMetricSourceType || m.Type == autoscalingv2.ExternalMetricSourceType
	}
	c.Forbid("metrics", ptr.Deref(spec.MinReplicas, 1) == 0 && !slices.ContainsFunc(spec.Metrics, needsNoPods),
		"must specify at least one Object or External metric to support scaling to zero replicas")
	if spec.Behavior != nil {
		check.Optional(c, "behavior.scaleUp", spec.Behavior.ScaleUp, validateRules)
		check.Optional(c, "behavior.scaleDown", spec.Behavior.ScaleDown, validateRules)
	}
}

func validateReference(c check.Check, ref *autoscalingv2.CrossVersionObjectReference) (schema.GroupVersion, bool) {
	c.Is("kind", ref.Kind, content.IsPathSegmentName)
	c.Is("name", ref.Name, content.IsPathSegmentName)
	version, err := schema.ParseGroupVersion(ref.APIVersion)
	return version, c.That("apiVersion", ref.APIVersion, err == nil, "must be a version, or a group and a version")
}

func validateRules(c check.Check, rules *autoscalingv2.HPAScalingRules) {
	check.NilOrBetween(c, "stabilizationWindowSeconds", rules.StabilizationWindowSeconds, 0, 3600)
	check.NilOrOneOf(c, "selectPolicy", rules.SelectPolicy,
		autoscalingv2.DisabledPolicySelect, autoscalingv2.MaxChangePolicySelect, autoscalingv2.MinChangePolicySelect)
	c.Require("policies", len(rules.Policies) > 0)
	check.Each(c, "policies", rules.Policies, func(c check.Check, policy *autoscalingv2.HPAScalingPolicy) {
		check.OneOf(c, "type", policy.Type, autoscalingv2.PercentScalingPolicy, autoscalingv2.PodsScalingPolicy)
		check.AtLeast(c, "value", policy.Value, 1)
		check.Between(c, "periodSeconds", policy.PeriodSeconds, 1, 1800)
	})
	c.NotNegative("tolerance", rules.Tolerance)
}

func validateStatus(c check.Check, hpa, _ *autoscalingv2.HorizontalPodAutoscaler) {
	check.AtLeast(c, "status.currentReplicas", hpa.Status.CurrentReplicas, 0)
	check.AtLeast(c, "status.desiredReplicas", hpa.Status.DesiredReplicas, 0)
}
