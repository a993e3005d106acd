package autoscaling

import (
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry/check"
)

func validateMetric(c check.Check, m *autoscalingv2.MetricSpec) {
	sources := map[autoscalingv2.MetricSourceType]check.Choice{
		autoscalingv2.ObjectMetricSourceType:            check.Has("object", m.Object),
		autoscalingv2.ExternalMetricSourceType:          check.Has("external", m.External),
		autoscalingv2.PodsMetricSourceType:              check.Has("pods", m.Pods),
		autoscalingv2.ResourceMetricSourceType:          check.Has("resource", m.Resource),
		autoscalingv2.ContainerResourceMetricSourceType: check.Has("containerResource", m.ContainerResource),
	}
	check.Union(c, "type", m.Type, sources)
	check.Optional(c, "object", m.Object, func(c check.Check, source *autoscalingv2.ObjectMetricSource) {
		validateReference(c.Field("describedObject"), &source.DescribedObject)
		validateCustom(c, &source.Metric, &source.Target)
		c.Require("target.averageValue", source.Target.Value != nil || source.Target.AverageValue != nil)
	})
	check.Optional(c, "external", m.External, func(c check.Check, source *autoscalingv2.ExternalMetricSource) {
		validateCustom(c, &source.Metric, &source.Target)
		c.Require("target.averageValue", source.Target.Value != nil || source.Target.AverageValue != nil)
		c.AtMostOne(check.Has("target.averageValue", source.Target.AverageValue), check.Has("target.value", source.Target.Value))
	})
	check.Optional(c, "pods", m.Pods, func(c check.Check, source *autoscalingv2.PodsMetricSource) {
		validateCustom(c, &source.Metric, &source.Target)
		c.Require("target.averageValue", source.Target.AverageValue != nil)
	})
	check.Optional(c, "resource", m.Resource, func(c check.Check, source *autoscalingv2.ResourceMetricSource) {
		validateResource(c, source.Name, &source.Target)
	})
	check.Optional(c, "containerResource", m.ContainerResource, func(c check.Check, source *autoscalingv2.ContainerResourceMetricSource) {
		validateResource(c, source.Name, &source.Target)
		podspec.ValidateContainerResourceName(c.Field("name"), source.Name)
		c.Is("container", source.Container, validation.IsDNS1123Label)
	})
}

func validateCustom(c check.Check, metric *autoscalingv2.MetricIdentifier, target *autoscalingv2.MetricTarget) {
	c.Is("metric.name", metric.Name, content.IsPathSegmentName) // it goes into the URL of a metrics API
	validateTarget(c.Field("target"), target)
}

func validateResource(c check.Check, name corev1.ResourceName, target *autoscalingv2.MetricTarget) {
	c.Require("name", name != "")
	validateTarget(c.Field("target"), target)
	c.Require("target.averageUtilization", target.AverageUtilization != nil || target.AverageValue != nil)
	c.AtMostOne(check.Has("target.averageUtilization", target.AverageUtilization), check.Has("target.averageValue", target.AverageValue))
}

func validateTarget(c check.Check, target *autoscalingv2.MetricTarget) {
	check.OneOf(c, "type", target.Type, autoscalingv2.UtilizationMetricType, autoscalingv2.ValueMetricType, autoscalingv2.AverageValueMetricType)
	c.That("value", target.Value, target.Value == nil || target.Value.Sign() > 0, "must be positive")
	c.That("averageValue", target.AverageValue, target.AverageValue == nil || target.AverageValue.Sign() > 0, "must be positive")
	check.NilOrAtLeast(c, "averageUtilization", target.AverageUtilization, 1)
}
