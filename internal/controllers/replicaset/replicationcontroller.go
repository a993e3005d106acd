package replicaset

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"proa.dev/proa/internal/control"
)

// NewReplication returns the controller of ReplicationControllers.
func NewReplication() control.Controller {
	return control.For("replication", func(v *control.View, rc *corev1.ReplicationController) []control.Action {
		s := set{
			Object: rc, replicas: int(*rc.Spec.Replicas), minReadySeconds: rc.Spec.MinReadySeconds,
			selector: labels.SelectorFromValidatedSet(rc.Spec.Selector), template: rc.Spec.Template,
			writeStatus: func(status appsv1.ReplicaSetStatus) control.Action {
				return control.UpdateStatus(rc, func(rc *corev1.ReplicationController) { rc.Status = replicationStatus(status) })
			},
		}
		for _, c := range rc.Status.Conditions {
			s.conditions = append(s.conditions, appsv1.ReplicaSetCondition{
				Type: appsv1.ReplicaSetConditionType(c.Type), Status: c.Status,
				LastTransitionTime: c.LastTransitionTime, Reason: c.Reason, Message: c.Message,
			})
		}
		return plan(v, s)
	})
}

func replicationStatus(s appsv1.ReplicaSetStatus) corev1.ReplicationControllerStatus {
	status := corev1.ReplicationControllerStatus{
		ObservedGeneration: s.ObservedGeneration, Replicas: s.Replicas, FullyLabeledReplicas: s.FullyLabeledReplicas,
		ReadyReplicas: s.ReadyReplicas, AvailableReplicas: s.AvailableReplicas,
	}
	for _, c := range s.Conditions {
		status.Conditions = append(status.Conditions, corev1.ReplicationControllerCondition{
			Type: corev1.ReplicationControllerConditionType(c.Type), Status: c.Status,
			LastTransitionTime: c.LastTransitionTime, Reason: c.Reason, Message: c.Message,
		})
	}
	return status
}
