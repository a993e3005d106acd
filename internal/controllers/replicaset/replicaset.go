// Package replicaset keeps a number of identical pods running, for ReplicaSets and for their
// forerunner, ReplicationControllers.
package replicaset

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/store"
)

// A set is a ReplicaSet or a ReplicationController.
type set struct {
	store.Object
	replicas        int
	minReadySeconds int32
	selector        labels.Selector
	template        *corev1.PodTemplateSpec
	conditions      []appsv1.ReplicaSetCondition
	writeStatus     func(appsv1.ReplicaSetStatus) control.Action
}

// New returns the controller of ReplicaSets.
func New() control.Controller {
	return control.For("replicaset", func(v *control.View, rs *appsv1.ReplicaSet) []control.Action {
		return plan(v, set{
			Object: rs, replicas: int(*rs.Spec.Replicas), minReadySeconds: rs.Spec.MinReadySeconds,
			selector: workload.Selector(rs.Spec.Selector), template: &rs.Spec.Template, conditions: rs.Status.Conditions,
			writeStatus: func(status appsv1.ReplicaSetStatus) control.Action {
				return control.UpdateStatus(rs, func(rs *appsv1.ReplicaSet) { rs.Status = status })
			},
		})
	})
}

// plan keeps as many active pods as s asks for.
func plan(v *control.View, s set) []control.Action {
	pods, claims := workload.Claim[*corev1.Pod](v, s, s.selector, nil)
	if claims != nil {
		return claims
	}
	active := workload.Filter(pods, workload.Active)
	missing := s.replicas - len(active)
	var write control.Action
	switch {
	case s.GetDeletionTimestamp() != nil: // new pods would race the garbage collector
	case missing > 0 && !failingFast(v, s, pods):
		pod := workload.NewPod(s, s.template)
		write = workload.CreatePods(s.Object, slices.Repeat([]*corev1.Pod{pod}, min(missing, workload.MaxBurst)))
	case missing < 0:
		ranked := workload.LeastUsefulFirst(active, neighbours(v, s, active), v.Now())
		write = workload.DeletePods(s.Object, ranked[:min(-missing, workload.MaxBurst)])
	}
	return workload.ThenStatus(v, s.writeStatus(statusOf(v, s, pods, missing)), write)
}

// failingFast reports whether many pods have failed soon after they were made. A node that refuses
// every pod would otherwise have the set fill the store with failures as fast as it can write.
func failingFast(v *control.View, s set, pods []*corev1.Pod) bool {
	const window, tolerated = 30 * time.Second, 10
	recent := workload.Count(pods, func(pod *corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodFailed && pod.DeletionTimestamp == nil && !v.Reached(pod.CreationTimestamp.Add(window))
	})
	return int(recent) > s.replicas+tolerated
}

// neighbours returns the active pods of s and of the other ReplicaSets of its Deployment.
func neighbours(v *control.View, s set, own []*corev1.Pod) (pods []*corev1.Pod) {
	parent := metav1.GetControllerOfNoCopy(s)
	if _, isReplicaSet := s.Object.(*appsv1.ReplicaSet); parent == nil || !isReplicaSet {
		return own
	}
	for _, rs := range store.Find[*appsv1.ReplicaSet](v.Unwatched(), s.GetNamespace(), store.Owner(parent.UID)) {
		pods = append(pods, workload.Filter(control.Owned[*corev1.Pod](v.Unwatched(), rs), workload.Active)...)
	}
	return pods
}

func statusOf(v *control.View, s set, pods []*corev1.Pod, missing int) appsv1.ReplicaSetStatus {
	active := workload.Filter(pods, workload.Active)
	templateLabels := labels.ValidatedSetSelector(s.template.Labels)
	return appsv1.ReplicaSetStatus{
		ObservedGeneration:   s.GetGeneration(),
		Replicas:             int32(len(active)),
		FullyLabeledReplicas: workload.Count(active, func(p *corev1.Pod) bool { return templateLabels.Matches(labels.Set(p.Labels)) }),
		ReadyReplicas:        workload.Count(active, workload.Ready),
		AvailableReplicas:    workload.Count(active, func(p *corev1.Pod) bool { return workload.Available(v, p, s.minReadySeconds) }),
		TerminatingReplicas:  new(workload.Count(pods, workload.Terminating)),
		Conditions:           conditionsOf(v, s, missing),
	}
}

// conditionsOf reports a failed write until the set has its size. It keeps the first message: each
// names another pod, and writing it would wake the controller ahead of its back-off.
func conditionsOf(v *control.View, s set, missing int) []appsv1.ReplicaSetCondition {
	others := workload.Filter(s.conditions, func(c appsv1.ReplicaSetCondition) bool { return c.Type != appsv1.ReplicaSetReplicaFailure })
	if missing == 0 {
		return others
	}
	if v.LastFailure() == nil || len(others) < len(s.conditions) {
		return s.conditions
	}
	reason := "FailedCreate"
	if missing < 0 {
		reason = "FailedDelete"
	}
	return append(others, appsv1.ReplicaSetCondition{
		Type: appsv1.ReplicaSetReplicaFailure, Status: corev1.ConditionTrue, LastTransitionTime: v.Stamp(),
		Reason: reason, Message: v.LastFailure().Error(),
	})
}
