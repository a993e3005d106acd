package scheduler

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/scheduler/placement"
)

// report says why a pod has no node, in an event and in its status, unless that says so already.
func report(pod *corev1.Pod, reason, message, nominated string) []control.Action {
	if c := workload.Condition(pod, corev1.PodScheduled); c != nil && c.Status == corev1.ConditionFalse && c.Reason == reason &&
		c.Message == message && c.ObservedGeneration == pod.Generation && pod.Status.NominatedNodeName == nominated {
		return nil
	}
	return []control.Action{
		control.Warning(pod, "FailedScheduling", "%s", message),
		control.EditStatus(pod, func(pod *corev1.Pod) {
			if pod.Spec.NodeName == "" {
				pod.Status.NominatedNodeName = nominated
				workload.SetCondition(pod, metav1.Now().Rfc3339Copy(), corev1.PodCondition{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: reason, Message: message})
			}
		}),
	}
}

func nominate(pod *corev1.Pod, node string) control.Action {
	return control.EditStatus(pod, func(pod *corev1.Pod) {
		if pod.Spec.NodeName == "" {
			pod.Status.NominatedNodeName = node
		}
	})
}

// preempt deletes the victims, each after a condition that tells its owner it was not the pod's own fault.
func preempt(pod *corev1.Pod, refusal *placement.Refusal) (actions []control.Action) {
	for _, displaced := range refusal.Displaced {
		actions = append(actions, nominate(displaced, ""))
	}
	for _, victim := range refusal.Victims {
		if victim.DeletionTimestamp != nil {
			continue // it is going for another reason, and keeps the grace period that it was given
		}
		actions = append(actions,
			control.EditStatus(victim, func(victim *corev1.Pod) {
				workload.SetCondition(victim, metav1.Now().Rfc3339Copy(), corev1.PodCondition{
					Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: corev1.PodReasonPreemptionByScheduler,
					Message: pod.Spec.SchedulerName + ": preempting to accommodate a higher priority pod",
				})
			}),
			control.Delete(victim),
			control.Normal(victim, "Preempted", "Preempted by pod %v on node %v", pod.UID, refusal.Nominated))
	}
	return actions
}
