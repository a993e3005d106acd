package workload

import (
	corev1 "k8s.io/api/core/v1"

	"proa.dev/proa/internal/control"
)

// MarkDisrupted says why a pod, which must be the caller's own copy, is about to be deleted. A Job
// can then tell that from a failure of the pod's own.
func MarkDisrupted(v *control.View, pod *corev1.Pod, reason, message string) {
	SetCondition(pod, v.Stamp(), corev1.PodCondition{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: reason, Message: message})
}
