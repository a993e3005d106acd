package deployment

import (
	"fmt"
	"math"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
)

// Reasons of the Progressing condition that decide what comes next. kubectl and Helm read them too.
const (
	reasonComplete = "NewReplicaSetAvailable"
	reasonUpdated  = "ReplicaSetUpdated"
	reasonTimedOut = "ProgressDeadlineExceeded"
	reasonPaused   = "DeploymentPaused"
)

// A status is a Deployment's next status, and the revision annotation that is written with it.
type status struct {
	appsv1.DeploymentStatus
	revision string
}

func (r *rollout) writeStatus(s *status) control.Action {
	return control.UpdateStatus(r.Deployment, func(d *appsv1.Deployment) {
		d.Status = s.DeploymentStatus
		if s.revision != "" {
			metav1.SetMetaDataAnnotation(&d.ObjectMeta, revisionAnnotation, s.revision)
		}
	})
}

func (r *rollout) status() *status {
	s := &status{DeploymentStatus: appsv1.DeploymentStatus{
		ObservedGeneration: r.Generation, CollisionCount: r.Status.CollisionCount,
		Conditions: slices.Clone(r.Status.Conditions), TerminatingReplicas: new(int32(0)),
	}}
	for _, rs := range r.all {
		s.Replicas += rs.Status.Replicas
		s.ReadyReplicas += rs.Status.ReadyReplicas
		s.AvailableReplicas += rs.Status.AvailableReplicas
		*s.TerminatingReplicas += ptr.Deref(rs.Status.TerminatingReplicas, 0)
	}
	s.UnavailableReplicas = max(sum(r.all, size)-s.AvailableReplicas, 0)
	if r.current != nil {
		s.UpdatedReplicas, s.revision = r.current.Status.Replicas, r.current.Annotations[revisionAnnotation]
	}
	if s.AvailableReplicas >= r.fewestAvailable() {
		r.set(s, appsv1.DeploymentAvailable, corev1.ConditionTrue, "MinimumReplicasAvailable", "Deployment has minimum availability.")
	} else {
		r.set(s, appsv1.DeploymentAvailable, corev1.ConditionFalse, "MinimumReplicasUnavailable", "Deployment does not have minimum availability.")
	}
	r.judgeProgress(s)
	r.passOnFailure(s)
	return s
}

// judgeProgress keeps the Progressing condition. Its lastUpdateTime is when the rollout last moved,
// and the deadline counts from there.
func (r *rollout) judgeProgress(s *status) {
	subject := fmt.Sprintf("Deployment %q", r.Name)
	if r.current != nil {
		subject = fmt.Sprintf("ReplicaSet %q", r.current.Name)
	}
	was := ptr.Deref(s.condition(appsv1.DeploymentProgressing), appsv1.DeploymentCondition{})
	switch {
	case !r.hasDeadline():
		s.remove(appsv1.DeploymentProgressing)
	case r.Spec.Paused:
		if was.Reason != reasonTimedOut {
			r.setProgress(s, corev1.ConditionUnknown, reasonPaused, "Deployment is paused")
		}
	case r.current != nil && r.complete(s.DeploymentStatus):
		r.setProgress(s, corev1.ConditionTrue, reasonComplete, "%s has successfully progressed.", subject)
	case was.Reason == reasonPaused:
		r.setProgress(s, corev1.ConditionUnknown, "DeploymentResumed", "Deployment is resumed")
	case was.Reason == reasonComplete && s.Replicas == s.UpdatedReplicas: // scaling, or losing a pod, starts no rollout
	case advanced(r.Status, s.DeploymentStatus) || was.Reason == reasonComplete:
		r.setProgress(s, corev1.ConditionTrue, reasonUpdated, "%s is progressing.", subject)
		s.condition(appsv1.DeploymentProgressing).LastUpdateTime = r.v.Stamp()
	case r.current != nil && (was.Reason == "" || was.Status == corev1.ConditionFalse && was.Reason != reasonTimedOut):
		r.setProgress(s, corev1.ConditionTrue, "FoundNewReplicaSet", "Found new replica set %q", r.current.Name)
	case was.Reason != "" && was.Status != corev1.ConditionFalse &&
		r.v.Reached(was.LastUpdateTime.Add(workload.Seconds(int64(*r.Spec.ProgressDeadlineSeconds)+1))): // the time was rounded down
		r.setProgress(s, corev1.ConditionFalse, reasonTimedOut, "%s has timed out progressing.", subject)
	}
}

func (r *rollout) hasDeadline() bool {
	return ptr.Deref(r.Spec.ProgressDeadlineSeconds, math.MaxInt32) != math.MaxInt32
}

func (r *rollout) complete(s appsv1.DeploymentStatus) bool {
	return s.Replicas == r.replicas && s.UpdatedReplicas == r.replicas && s.AvailableReplicas == r.replicas
}

func advanced(was, is appsv1.DeploymentStatus) bool {
	return is.UpdatedReplicas > was.UpdatedReplicas || is.Replicas-is.UpdatedReplicas < was.Replicas-was.UpdatedReplicas ||
		is.ReadyReplicas > was.ReadyReplicas || is.AvailableReplicas > was.AvailableReplicas
}

// passOnFailure shows why a set can't make or delete its pods, the newest set first.
func (r *rollout) passOnFailure(s *status) {
	for _, rs := range slices.Backward(r.all) {
		for _, c := range rs.Status.Conditions {
			if c.Type == appsv1.ReplicaSetReplicaFailure {
				r.set(s, appsv1.DeploymentReplicaFailure, c.Status, c.Reason, c.Message)
				return
			}
		}
	}
	s.remove(appsv1.DeploymentReplicaFailure)
}

func (r *rollout) setProgress(s *status, truth corev1.ConditionStatus, reason, message string, args ...any) {
	if r.hasDeadline() {
		r.set(s, appsv1.DeploymentProgressing, truth, reason, fmt.Sprintf(message, args...))
	}
}

func (r *rollout) set(s *status, kind appsv1.DeploymentConditionType, truth corev1.ConditionStatus, reason, message string) {
	c := s.condition(kind)
	if c == nil {
		s.Conditions = append(s.Conditions, appsv1.DeploymentCondition{Type: kind})
		c = s.condition(kind)
	}
	if c.Status != truth {
		c.LastTransitionTime = r.v.Stamp()
	}
	// A message may hold an error whose text differs each time, so it alone is no reason to write.
	if c.Status != truth || c.Reason != reason || truth == corev1.ConditionTrue && c.Message != message {
		c.Status, c.Reason, c.Message, c.LastUpdateTime = truth, reason, message, r.v.Stamp()
	}
}

func (s *status) condition(kind appsv1.DeploymentConditionType) *appsv1.DeploymentCondition {
	if i := slices.IndexFunc(s.Conditions, func(c appsv1.DeploymentCondition) bool { return c.Type == kind }); i >= 0 {
		return &s.Conditions[i]
	}
	return nil
}

func (s *status) remove(kind appsv1.DeploymentConditionType) {
	s.Conditions = slices.DeleteFunc(s.Conditions, func(c appsv1.DeploymentCondition) bool { return c.Type == kind })
}
