package autoscaling

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	quantity "k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// HorizontalPodAutoscalersV1 serves the same objects in the version that has fields for CPU alone.
// The rest travels in annotations, so that a client can read and write back without losing it.
var HorizontalPodAutoscalersV1 = registry.Define(registry.Kind[*autoscalingv1.HorizontalPodAutoscaler]{
	Names:      names("v1"),
	Versions:   versions,
	Generation: true,
	Default:    func(hpa *autoscalingv1.HorizontalPodAutoscaler) { *hpa = *toV1(toV2(hpa)) },
	// Spec and status both reach into the annotations, so they are told apart in v2.
	Prepare: func(_ *registry.Write, hpa, old *autoscalingv1.HorizontalPodAutoscaler) error {
		next := toV2(hpa)
		next.Status = autoscalingv2.HorizontalPodAutoscalerStatus{}
		if old != nil {
			was := toV2(old)
			if next.Status = was.Status; !equality.Semantic.DeepEqual(next.Spec, was.Spec) {
				next.Generation++
			}
		}
		*hpa = *toV1(next)
		return nil
	},
	Validate: func(c check.Check, hpa, _ *autoscalingv1.HorizontalPodAutoscaler) {
		validateAutoscaler(c, toV2(hpa), nil)
	},
	Status: registry.Status(
		func(hpa *autoscalingv1.HorizontalPodAutoscaler) *autoscalingv1.HorizontalPodAutoscalerStatus {
			return &hpa.Status
		},
		func(c check.Check, hpa, _ *autoscalingv1.HorizontalPodAutoscaler) { validateStatus(c, toV2(hpa), nil) },
	).Preparing(func(hpa, old *autoscalingv1.HorizontalPodAutoscaler) {
		next := toV2(hpa)
		next.Spec = toV2(old).Spec
		*hpa = *toV1(next)
	}),
	Columns: columns(toV2),
})

var versions = &registry.Versions{
	Storage: autoscalingv2.SchemeGroupVersion.WithResource("horizontalpodautoscalers"),
	Convert: func(obj registry.Object, to schema.GroupVersion) (registry.Object, error) {
		if hpa, ok := obj.(*autoscalingv1.HorizontalPodAutoscaler); ok && to == autoscalingv2.SchemeGroupVersion {
			return toV2(hpa), nil
		}
		if hpa, ok := obj.(*autoscalingv2.HorizontalPodAutoscaler); ok && to == autoscalingv1.SchemeGroupVersion {
			return toV1(hpa), nil
		}
		return nil, fmt.Errorf("cannot convert %T to %s", obj, to)
	},
}

// The annotations that carry what v1 has no field for.
const (
	metricsKey        = "autoscaling.alpha.kubernetes.io/metrics"
	behaviorKey       = "autoscaling.alpha.kubernetes.io/behavior"
	currentMetricsKey = "autoscaling.alpha.kubernetes.io/current-metrics"
	conditionsKey     = "autoscaling.alpha.kubernetes.io/conditions"
)

// withoutCarried returns annotations, or a copy without those that carry fields.
func withoutCarried(annotations map[string]string) map[string]string {
	for _, key := range []string{metricsKey, behaviorKey, currentMetricsKey, conditionsKey} {
		if _, set := annotations[key]; set {
			annotations = maps.Clone(annotations)
			delete(annotations, key)
		}
	}
	return annotations
}

// carry puts value in an annotation, if there is one to carry.
func carry(hpa *autoscalingv1.HorizontalPodAutoscaler, key string, value any, present bool) {
	if present {
		data, _ := json.Marshal(value) // API types always encode
		hpa.Annotations = labels.Merge(hpa.Annotations, labels.Set{key: string(data)})
	}
}

// carried returns what an annotation holds. As in stock, a malformed one holds nothing.
func carried[V any](hpa *autoscalingv1.HorizontalPodAutoscaler, key string) (value V) {
	if json.Unmarshal([]byte(hpa.Annotations[key]), &value) != nil {
		return *new(V)
	}
	return value
}

func toV1(in *autoscalingv2.HorizontalPodAutoscaler) *autoscalingv1.HorizontalPodAutoscaler {
	out := &autoscalingv1.HorizontalPodAutoscaler{
		ObjectMeta: in.ObjectMeta,
		Spec: autoscalingv1.HorizontalPodAutoscalerSpec{
			ScaleTargetRef: autoscalingv1.CrossVersionObjectReference(in.Spec.ScaleTargetRef),
			MinReplicas:    in.Spec.MinReplicas, MaxReplicas: in.Spec.MaxReplicas,
		},
		Status: autoscalingv1.HorizontalPodAutoscalerStatus{
			ObservedGeneration: in.Status.ObservedGeneration, LastScaleTime: in.Status.LastScaleTime,
			CurrentReplicas: in.Status.CurrentReplicas, DesiredReplicas: in.Status.DesiredReplicas,
		},
	}
	out.SetGroupVersionKind(autoscalingv1.SchemeGroupVersion.WithKind("HorizontalPodAutoscaler"))
	var others []autoscalingv1.MetricSpec
	for _, m := range in.Spec.Metrics {
		if r := m.Resource; r != nil && r.Name == corev1.ResourceCPU && r.Target.AverageUtilization != nil {
			out.Spec.TargetCPUUtilizationPercentage = cmp.Or(out.Spec.TargetCPUUtilizationPercentage, r.Target.AverageUtilization)
		} else {
			others = append(others, metricToV1(m))
		}
	}
	var current []autoscalingv1.MetricStatus
	for _, m := range in.Status.CurrentMetrics {
		if r := m.Resource; r != nil && r.Name == corev1.ResourceCPU && r.Current.AverageUtilization != nil {
			out.Status.CurrentCPUUtilizationPercentage = r.Current.AverageUtilization
		}
		current = append(current, readingToV1(m))
	}
	carry(out, metricsKey, others, others != nil)
	carry(out, currentMetricsKey, current, current != nil)
	carry(out, behaviorKey, behaviorToV1(in.Spec.Behavior), in.Spec.Behavior != nil)
	carry(out, conditionsKey, in.Status.Conditions, len(in.Status.Conditions) > 0)
	return out
}

func toV2(in *autoscalingv1.HorizontalPodAutoscaler) *autoscalingv2.HorizontalPodAutoscaler {
	out := &autoscalingv2.HorizontalPodAutoscaler{
		ObjectMeta: in.ObjectMeta,
		Spec: autoscalingv2.HorizontalPodAutoscalerSpec{
			ScaleTargetRef: autoscalingv2.CrossVersionObjectReference(in.Spec.ScaleTargetRef),
			MinReplicas:    in.Spec.MinReplicas, MaxReplicas: in.Spec.MaxReplicas,
		},
		Status: autoscalingv2.HorizontalPodAutoscalerStatus{
			ObservedGeneration: in.Status.ObservedGeneration, LastScaleTime: in.Status.LastScaleTime,
			CurrentReplicas: in.Status.CurrentReplicas, DesiredReplicas: in.Status.DesiredReplicas,
			Conditions: carried[[]autoscalingv2.HorizontalPodAutoscalerCondition](in, conditionsKey),
		},
	}
	out.SetGroupVersionKind(autoscalingv2.SchemeGroupVersion.WithKind("HorizontalPodAutoscaler"))
	if behavior := carried[autoscalingv2.HorizontalPodAutoscalerBehavior](in, behaviorKey); behavior.ScaleUp != nil || behavior.ScaleDown != nil {
		out.Spec.Behavior = &behavior
	}
	for _, m := range carried[[]autoscalingv1.MetricSpec](in, metricsKey) {
		out.Spec.Metrics = append(out.Spec.Metrics, metricToV2(m))
	}
	if utilization := in.Spec.TargetCPUUtilizationPercentage; utilization != nil {
		out.Spec.Metrics = append(out.Spec.Metrics, cpuMetric(*utilization))
	}
	for _, m := range carried[[]autoscalingv1.MetricStatus](in, currentMetricsKey) {
		out.Status.CurrentMetrics = append(out.Status.CurrentMetrics, readingToV2(m))
	}
	if utilization := in.Status.CurrentCPUUtilizationPercentage; utilization != nil && out.Status.CurrentMetrics == nil {
		cpu := &autoscalingv2.ResourceMetricStatus{Name: corev1.ResourceCPU, Current: autoscalingv2.MetricValueStatus{AverageUtilization: utilization}}
		out.Status.CurrentMetrics = []autoscalingv2.MetricStatus{{Type: autoscalingv2.ResourceMetricSourceType, Resource: cpu}}
	}
	defaultAutoscaler(out)
	return out
}

// behaviorToV1 spells a behavior as stock's annotation does, with the names of Go fields. Decoding
// ignores case, so it reads back as a v2 behavior.
func behaviorToV1(behavior *autoscalingv2.HorizontalPodAutoscalerBehavior) any {
	type policy struct {
		Type                 autoscalingv2.HPAScalingPolicyType
		Value, PeriodSeconds int32
	}
	type rules struct {
		StabilizationWindowSeconds *int32
		SelectPolicy               *autoscalingv2.ScalingPolicySelect
		Policies                   []policy
		Tolerance                  *quantity.Quantity
	}
	convert := func(in *autoscalingv2.HPAScalingRules) *rules {
		if in == nil {
			return nil
		}
		out := &rules{StabilizationWindowSeconds: in.StabilizationWindowSeconds, SelectPolicy: in.SelectPolicy, Tolerance: in.Tolerance}
		for _, p := range in.Policies {
			out.Policies = append(out.Policies, policy(p))
		}
		return out
	}
	if behavior == nil {
		return nil
	}
	return struct{ ScaleUp, ScaleDown *rules }{convert(behavior.ScaleUp), convert(behavior.ScaleDown)}
}
