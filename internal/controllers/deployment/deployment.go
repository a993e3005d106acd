// Package deployment moves pods from one template to the next.
//
// A Deployment has a ReplicaSet for each template that it has had, and never touches a pod. A
// rollout is a series of small changes to their sizes, each decided from what is available now.
package deployment

import (
	"math"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
)

// New returns the controller.
func New() control.Controller { return control.For("deployment", plan) }

// A rollout is a Deployment with its ReplicaSets.
type rollout struct {
	*appsv1.Deployment
	v        *control.View
	replicas int32
	current  *appsv1.ReplicaSet   // has the Deployment's template; nil until it is made
	old      []*appsv1.ReplicaSet // oldest first
	all      []*appsv1.ReplicaSet // oldest first

	maxSurge, maxUnavailable int32
}

func plan(v *control.View, d *appsv1.Deployment) []control.Action {
	sets, claims := workload.Claim[*appsv1.ReplicaSet](v, d, workload.Selector(d.Spec.Selector), nil)
	if claims != nil {
		return claims
	}
	r := newRollout(v, d, sets)
	if d.DeletionTimestamp != nil {
		return []control.Action{r.writeStatus(r.status())}
	}
	if revision, asked := d.Annotations[rollbackAnnotation]; asked && !d.Spec.Paused {
		return r.rollBack(revision)
	}
	if promote := r.promoteCurrent(); promote.Verb != "" {
		r.current = promote.Object.(*appsv1.ReplicaSet)
		return workload.ThenStatus(v, r.writeStatus(r.status()), promote)
	}
	var writes []control.Action
	switch {
	case d.Spec.Paused || r.rescaled():
		writes = r.scale()
	case !r.rolls() && r.oldPodsRemain():
		writes = r.emptyOld()
	case r.current == nil:
		return r.createCurrent()
	case *r.current.Spec.Replicas != r.nextSize():
		writes = r.resize(r.current, r.nextSize())
	case r.rolls():
		writes = r.shrinkOld()
	}
	status := r.status()
	if writes == nil && (d.Spec.Paused || r.complete(status.DeploymentStatus)) {
		writes = r.forgetHistory()
	}
	return workload.ThenStatus(v, r.writeStatus(status), writes...)
}

func newRollout(v *control.View, d *appsv1.Deployment, sets []*appsv1.ReplicaSet) *rollout {
	slices.SortFunc(sets, workload.OldestFirst)
	r := &rollout{Deployment: d, v: v, replicas: *d.Spec.Replicas, all: sets}
	for _, rs := range sets {
		if r.current == nil && sameTemplate(d, rs) {
			r.current = rs
		} else {
			r.old = append(r.old, rs)
		}
	}
	if limits := d.Spec.Strategy.RollingUpdate; r.rolls() && limits != nil && r.replicas > 0 {
		// Validation has checked both, and each rounds towards more pods.
		surge, _ := intstr.GetScaledValueFromIntOrPercent(limits.MaxSurge, int(r.replicas), true)
		unavailable, _ := intstr.GetScaledValueFromIntOrPercent(limits.MaxUnavailable, int(r.replicas), false)
		if surge == 0 && unavailable == 0 {
			unavailable = 1 // or no step could be taken
		}
		r.maxSurge, r.maxUnavailable = int32(min(surge, math.MaxInt32-int(r.replicas))), int32(min(unavailable, int(r.replicas)))
	}
	return r
}

func (r *rollout) rolls() bool {
	return r.Spec.Strategy.Type == appsv1.RollingUpdateDeploymentStrategyType
}

func (r *rollout) mostPods() int32 { return r.replicas + r.maxSurge }

func (r *rollout) fewestAvailable() int32 { return r.replicas - r.maxUnavailable }

func size(rs *appsv1.ReplicaSet) int32 { return *rs.Spec.Replicas }

// available leaves out the pods that rs has been told to delete, which its status may still count.
func available(rs *appsv1.ReplicaSet) int32 { return min(rs.Status.AvailableReplicas, size(rs)) }

func hasSize(rs *appsv1.ReplicaSet) bool { return size(rs) > 0 }

// drained reports whether rs has no active pod, and is not about to make one.
func drained(rs *appsv1.ReplicaSet) bool {
	return size(rs) == 0 && rs.Status.Replicas == 0 && rs.Status.ObservedGeneration >= rs.Generation
}

func sum(sets []*appsv1.ReplicaSet, count func(*appsv1.ReplicaSet) int32) (total int32) {
	for _, rs := range sets {
		total += count(rs)
	}
	return total
}
