package autoscaling

import (
	autoscalingv2 "k8s.io/api/autoscaling/v2"

	"proa.dev/proa/internal/registry"
)

// HorizontalPodAutoscalers serves horizontalpodautoscalers.
var HorizontalPodAutoscalers = registry.Define(registry.Kind[*autoscalingv2.HorizontalPodAutoscaler]{
	Names:      registry.Names{Group: autoscalingv2.GroupName, Version: "v2", Plural: "horizontalpodautoscalers", Namespaced: true, Short: []string{"hpa"}, Categories: []string{"all"}},
	Generation: true,
	Status: registry.Status(func(o *autoscalingv2.HorizontalPodAutoscaler) *autoscalingv2.HorizontalPodAutoscalerStatus {
		return &o.Status
	}, nil),
})
