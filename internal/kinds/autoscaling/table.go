package autoscaling

import (
	"fmt"
	"strconv"
	"strings"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	quantity "k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/registry"
)

// columns returns the table of either version.
func columns[T registry.Object](v2 func(T) *autoscalingv2.HorizontalPodAutoscaler) []registry.Column[T] {
	return []registry.Column[T]{
		{Name: "Reference", Value: func(hpa T) any { return v2(hpa).Spec.ScaleTargetRef.Kind + "/" + v2(hpa).Spec.ScaleTargetRef.Name }},
		{Name: "Targets", Value: func(hpa T) any { return targets(v2(hpa)) }},
		{Name: "MinPods", Value: func(hpa T) any { return strconv.Itoa(int(ptr.Deref(v2(hpa).Spec.MinReplicas, 1))) }},
		{Name: "MaxPods", Value: func(hpa T) any { return int64(v2(hpa).Spec.MaxReplicas) }},
		{Name: "Replicas", Value: func(hpa T) any { return int64(v2(hpa).Status.CurrentReplicas) }},
		{Name: "Age"},
	}
}

// targets shows the first two metrics. The controller reports them in the order of the spec.
func targets(hpa *autoscalingv2.HorizontalPodAutoscaler) string {
	const shown = 2
	metrics := hpa.Spec.Metrics
	var cells []string
	for i := range min(shown, len(metrics)) {
		var status autoscalingv2.MetricStatus
		if i < len(hpa.Status.CurrentMetrics) {
			status = hpa.Status.CurrentMetrics[i]
		}
		cells = append(cells, reading(&metrics[i], &status))
	}
	if len(metrics) > shown {
		return fmt.Sprintf("%s + %d more...", strings.Join(cells, ", "), len(metrics)-shown)
	}
	return strings.Join(cells, ", ")
}

func reading(m *autoscalingv2.MetricSpec, status *autoscalingv2.MetricStatus) string {
	switch {
	case m.Object != nil:
		return against(ptr.Deref(status.Object, autoscalingv2.ObjectMetricStatus{}).Current, m.Object.Target, " (avg)")
	case m.External != nil:
		return against(ptr.Deref(status.External, autoscalingv2.ExternalMetricStatus{}).Current, m.External.Target, " (avg)")
	case m.Pods != nil:
		return against(ptr.Deref(status.Pods, autoscalingv2.PodsMetricStatus{}).Current, m.Pods.Target, "")
	case m.Resource != nil:
		current := ptr.Deref(status.Resource, autoscalingv2.ResourceMetricStatus{}).Current
		return string(m.Resource.Name) + ": " + against(current, m.Resource.Target, "")
	case m.ContainerResource != nil:
		current := ptr.Deref(status.ContainerResource, autoscalingv2.ContainerResourceMetricStatus{}).Current
		return string(m.ContainerResource.Name) + ": " + against(current, m.ContainerResource.Target, "")
	}
	return "<unknown type>"
}

// against returns current/target, in the target's unit. average follows an average value.
func against(current autoscalingv2.MetricValueStatus, target autoscalingv2.MetricTarget, average string) string {
	const unknown = "<unknown>"
	amount := func(q *quantity.Quantity) string {
		if q == nil {
			return unknown
		}
		return new(*q).String() // String caches its result, and q is shared
	}
	percent := func(p *int32) string {
		if p == nil {
			return unknown
		}
		return fmt.Sprintf("%d%%", *p)
	}
	switch {
	case target.AverageValue != nil:
		return amount(current.AverageValue) + "/" + amount(target.AverageValue) + average
	case target.AverageUtilization != nil:
		return percent(current.AverageUtilization) + "/" + percent(target.AverageUtilization)
	}
	return amount(current.Value) + "/" + amount(target.Value)
}
