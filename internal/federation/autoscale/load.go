package autoscale

import (
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// DefaultForbiddenWindow is how long a member is left alone after it has scaled.
const DefaultForbiddenWindow = 2 * time.Minute

// Load is what a member's autoscaler reports. The zero Load is that of a member with none.
type Load struct {
	// Applied are the bounds that it has.
	Applied Bounds
	// Replicas is what it runs, or is about to.
	Replicas int32
	// WantsMore and WantsFewer report that a bound is all that stops it.
	WantsMore, WantsFewer bool
	// LastScale is zero if it has never scaled.
	LastScale time.Time
}

// BoundsOf returns an autoscaler's bounds.
func BoundsOf(hpa *autoscalingv2.HorizontalPodAutoscaler) Bounds {
	return Bounds{ptr.Deref(hpa.Spec.MinReplicas, 1), hpa.Spec.MaxReplicas}
}

// LoadOf reads a member's autoscaler.
func LoadOf(hpa *autoscalingv2.HorizontalPodAutoscaler) Load {
	load := Load{Applied: BoundsOf(hpa), Replicas: max(hpa.Status.CurrentReplicas, hpa.Status.DesiredReplicas)}
	if hpa.Status.LastScaleTime != nil {
		load.LastScale = hpa.Status.LastScaleTime.Time
	}
	for _, c := range hpa.Status.Conditions {
		if c.Type == autoscalingv2.ScalingLimited && c.Status == corev1.ConditionTrue {
			load.WantsMore, load.WantsFewer = c.Reason == "TooManyReplicas", c.Reason == "TooFewReplicas"
		}
	}
	if len(hpa.Status.Conditions) == 0 {
		load.Replicas = load.Applied.Max // it has not looked yet, and may need all of it
	}
	return load
}
