package deployment

import (
	"cmp"
	"math"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
)

// A ReplicaSet records what its Deployment wanted when it was last sized. That is how a change of
// spec.replicas is noticed in the middle of a rollout.
const (
	desiredReplicasAnnotation = "deployment.kubernetes.io/desired-replicas"
	maxReplicasAnnotation     = "deployment.kubernetes.io/max-replicas"
)

// nextSize returns the size of the current set: as large as the surge allows.
func (r *rollout) nextSize() int32 {
	if !r.rolls() {
		return r.replicas
	}
	next := max(r.mostPods()-sum(r.all, size), 0)
	if r.current != nil {
		next += size(r.current)
	}
	return min(next, r.replicas)
}

// shrinkOld takes from the old sets what availability can spare. Their unavailable pods go first,
// but only as far as new pods have become available: a bad template must not replace them all.
func (r *rollout) shrinkOld() (writes []control.Action) {
	removable := sum(r.old, size) + available(r.current) - r.fewestAvailable()
	cuts := make([]int32, len(r.old))
	for i, rs := range r.old {
		cuts[i] = max(min(size(rs)-available(rs), removable), 0)
		removable -= cuts[i]
	}
	spare := min(removable, sum(r.all, available)-r.fewestAvailable())
	for i, rs := range r.old {
		more := max(min(size(rs)-cuts[i], spare), 0)
		spare -= more
		if cut := cuts[i] + more; cut > 0 {
			writes = append(writes, r.resize(rs, size(rs)-cut)...)
		}
	}
	return writes
}

// oldPodsRemain holds back the Recreate strategy, which promises that two templates never run at once.
func (r *rollout) oldPodsRemain() bool {
	return slices.ContainsFunc(r.old, func(rs *appsv1.ReplicaSet) bool {
		return !drained(rs) || slices.ContainsFunc(control.Owned[*corev1.Pod](r.v, rs), func(p *corev1.Pod) bool { return !workload.Finished(p) })
	})
}

func (r *rollout) emptyOld() (writes []control.Action) {
	for _, rs := range workload.Filter(r.old, hasSize) {
		writes = append(writes, r.resize(rs, 0)...)
	}
	return writes
}

// rescaled reports whether spec.replicas has changed since the sets were sized.
func (r *rollout) rescaled() bool {
	active := workload.Filter(r.all, hasSize)
	if !r.rolls() && len(active) > 1 {
		return false // the old ones are about to be emptied
	}
	return slices.ContainsFunc(active, func(rs *appsv1.ReplicaSet) bool {
		desired, recorded := number(rs, desiredReplicasAnnotation)
		return recorded && desired != int64(r.replicas)
	})
}

// scale follows spec.replicas without moving the rollout on.
func (r *rollout) scale() []control.Action {
	active := workload.Filter(r.all, hasSize)
	switch {
	case len(r.all) == 0:
		return nil
	case len(active) == 0:
		return r.resize(cmp.Or(r.current, r.all[len(r.all)-1]), r.replicas)
	case len(active) == 1:
		return r.resize(active[0], r.replicas)
	case r.current != nil && size(r.current) == r.replicas && available(r.current) == r.replicas:
		return r.emptyOld()
	case r.rolls():
		return r.scaleInProportion(active)
	}
	return nil
}

// scaleInProportion keeps each set's share of the pods, so that scaling doesn't bet on a template
// that is not yet proven. What rounding leaves goes to the largest set.
func (r *rollout) scaleInProportion(active []*appsv1.ReplicaSet) (writes []control.Action) {
	total := sum(active, size)
	left := r.mostPods() - total
	if left > 0 {
		slices.Reverse(active) // between equals, the newer grows and the older shrinks
	}
	slices.SortStableFunc(active, func(a, b *appsv1.ReplicaSet) int { return cmp.Compare(size(b), size(a)) })
	sizes := make([]int32, len(active))
	for i, rs := range active {
		most, _ := number(rs, maxReplicasAnnotation)
		share := float64(size(rs)) / float64(cmp.Or(most, int64(total)))
		change := int32(math.Round(share*float64(r.mostPods()))) - size(rs)
		change = min(max(change, min(left, 0)), max(left, 0)) // between 0 and left
		sizes[i], left = size(rs)+change, left-change
	}
	sizes[0] = max(sizes[0]+left, 0)
	for i, rs := range active {
		writes = append(writes, r.resize(rs, sizes[i])...)
	}
	return writes
}

func (r *rollout) resize(rs *appsv1.ReplicaSet, to int32) []control.Action {
	update := control.Update(rs, func(rs *appsv1.ReplicaSet) { r.setSize(rs, to) })
	if update.Verb == "" {
		return nil
	}
	return []control.Action{update, r.scaledEvent(rs.Name, size(rs), to)}
}

func (r *rollout) setSize(rs *appsv1.ReplicaSet, to int32) {
	rs.Spec.Replicas = &to
	metav1.SetMetaDataAnnotation(&rs.ObjectMeta, desiredReplicasAnnotation, strconv.Itoa(int(r.replicas)))
	metav1.SetMetaDataAnnotation(&rs.ObjectMeta, maxReplicasAnnotation, strconv.Itoa(int(r.mostPods())))
}

func (r *rollout) scaledEvent(name string, from, to int32) control.Action {
	direction := "up"
	if to == from {
		return control.Action{}
	} else if to < from {
		direction = "down"
	}
	return control.Normal(r.Deployment, "ScalingReplicaSet", "Scaled %s replica set %s from %d to %d", direction, name, from, to)
}

func number(rs *appsv1.ReplicaSet, annotation string) (int64, bool) {
	n, err := strconv.ParseInt(rs.Annotations[annotation], 10, 64)
	return n, err == nil
}
