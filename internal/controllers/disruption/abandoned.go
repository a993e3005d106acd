package disruption

import (
	corev1 "k8s.io/api/core/v1"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/store"
)

// NewAbandoned returns the controller that clears the DisruptionTarget condition of a pod that was
// never deleted after all. A Job would otherwise take the pod's own failure for a disruption.
func NewAbandoned() control.Controller {
	return control.For("disruption-abandoned", func(v *control.View, pod *corev1.Pod) []control.Action {
		if mark := markOf(pod); mark == nil || !v.Reached(mark.LastTransitionTime.Add(deletionTimeout)) {
			return nil
		}
		return []control.Action{control.UpdateStatus(pod, func(pod *corev1.Pod) {
			*markOf(pod) = corev1.PodCondition{
				Type: corev1.DisruptionTarget, Status: corev1.ConditionFalse, LastTransitionTime: v.Stamp(), ObservedGeneration: pod.Generation,
			}
		})}
	}).As("disruption-controller").Ignoring(func(e *store.Event) bool {
		return e.New == nil || markOf(e.New.Object.(*corev1.Pod)) == nil
	})
}

// markOf returns the condition that says a pod is about to be deleted, or nil. A node stops a pod
// without deleting it, so its mark stays.
func markOf(pod *corev1.Pod) *corev1.PodCondition {
	c := workload.Condition(pod, corev1.DisruptionTarget)
	if c == nil || c.Status != corev1.ConditionTrue || c.Reason == corev1.PodReasonTerminationByKubelet || !workload.Active(pod) {
		return nil
	}
	return c
}
