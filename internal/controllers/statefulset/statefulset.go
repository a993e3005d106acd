// Package statefulset runs pods that each have a lasting name and lasting volumes.
//
// A pod's name is its identity. Since the store holds one object of a name, and a pod keeps its name
// until its containers have stopped, no identity is held twice.
package statefulset

import (
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
)

// New returns the controller.
func New() control.Controller { return control.For("statefulset", plan) }

// A set is a StatefulSet with its pods, and the writes decided so far.
type set struct {
	*appsv1.StatefulSet
	v               *control.View
	pods            map[int]*corev1.Pod // by ordinal
	first, end      int                 // the wanted ordinals, end excluded
	ordered         bool
	current, latest *appsv1.ControllerRevision // they differ during an update

	preparations     []control.Action // done before any pod is made or deleted
	created, deleted []*corev1.Pod
}

func plan(v *control.View, sts *appsv1.StatefulSet) []control.Action {
	selector := workload.Selector(sts.Spec.Selector)
	pods, claims := workload.Claim(v, sts, selector, func(pod *corev1.Pod) bool { return ordinalOf(sts, pod) >= 0 })
	if claims != nil {
		return claims
	}
	history, writes := workload.Versioned{
		Owner: sts, Selector: selector, Template: &sts.Spec.Template, HashLabel: "controller.kubernetes.io/hash", Collisions: sts.Status.CollisionCount,
		SetCollisions: func(n *int32) control.Action {
			return control.UpdateStatus(sts, func(sts *appsv1.StatefulSet) { sts.Status.CollisionCount = n })
		},
	}.History(v)
	if history == nil {
		return writes
	}
	s := newSet(v, sts, pods, history)
	if sts.DeletionTimestamp == nil {
		s.decide()
	}
	trim := history.Trim(*sts.Spec.RevisionHistoryLimit, func(r *appsv1.ControllerRevision) bool {
		return r == s.current || slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return runs(pod, r) })
	})
	return workload.ThenStatus(v, control.UpdateStatus(sts, func(sts *appsv1.StatefulSet) { s.fillStatus(&sts.Status, pods) }),
		control.Together(s.preparations...), workload.DeletePods(sts, s.deleted), workload.CreatePods(sts, s.created), trim)
}

func newSet(v *control.View, sts *appsv1.StatefulSet, pods []*corev1.Pod, history workload.History) *set {
	s := &set{
		StatefulSet: sts, v: v, pods: map[int]*corev1.Pod{}, current: history.Latest(), latest: history.Latest(),
		first: int(ptr.Deref(sts.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start), ordered: sts.Spec.PodManagementPolicy != appsv1.ParallelPodManagement,
	}
	s.end = s.first + int(*sts.Spec.Replicas)
	for _, pod := range pods {
		s.pods[ordinalOf(sts, pod)] = pod
	}
	for _, revision := range history {
		if revision.Name == sts.Status.CurrentRevision {
			s.current = revision
		}
	}
	return s
}

// decide makes the missing pods from the lowest up, removes the unwanted from the highest down, and
// then updates. In an ordered set, each step waits until the pods before it are available.
func (s *set) decide() {
	ordinals := slices.Sorted(maps.Keys(s.pods))
	for _, ordinal := range ordinals {
		s.repair(ordinal)
	}
	for ordinal := s.first; ordinal < s.end; ordinal++ {
		if pod := s.pods[ordinal]; pod == nil {
			s.create(ordinal)
		} else if workload.Replaceable(s.v, pod) {
			s.deleted = append(s.deleted, pod)
		}
		if s.ordered && !s.available(ordinal) || len(s.created)+len(s.deleted) >= workload.MaxBurst || ordinal-s.first > len(s.pods)+workload.MaxBurst {
			return
		}
	}
	unwanted := workload.Filter(ordinals, func(ordinal int) bool { return !s.wants(ordinal) })
	s.remove(unwanted)
	if s.Spec.UpdateStrategy.Type == appsv1.RollingUpdateStatefulSetStrategyType && (!s.ordered || len(unwanted) == 0) {
		s.update()
	}
}

// remove deletes unwanted pods. An ordered set deletes the highest alone, and an unavailable one
// only if no lower pod is unavailable too.
func (s *set) remove(unwanted []int) {
	if last := len(unwanted) - 1; s.ordered && last >= 0 {
		if !s.available(unwanted[last]) && slices.ContainsFunc(unwanted[:last], func(ordinal int) bool { return !s.available(ordinal) }) {
			return
		}
		unwanted = unwanted[last:]
	}
	for _, ordinal := range slices.Backward(unwanted) {
		if pod := s.pods[ordinal]; pod.DeletionTimestamp == nil {
			s.deleted = append(s.deleted, pod)
		}
	}
}

// update deletes outdated pods, from the highest down to the partition, so that they are made anew.
// One that serves nobody costs no availability, and waits only for the replacements under way.
func (s *set) update() {
	outdated := func(ordinal int) bool {
		pod := s.pods[ordinal]
		return ordinal >= s.partition() && pod != nil && workload.Active(pod) && !runs(pod, s.latest)
	}
	unavailable, underWay := 0, 0
	for ordinal := s.first; ordinal < s.end; ordinal++ {
		if !s.available(ordinal) {
			if unavailable++; !outdated(ordinal) {
				underWay++
			}
		}
	}
	limit := s.maxUnavailable()
	for ordinal := s.end - 1; ordinal >= s.first && underWay < limit; ordinal-- {
		if !outdated(ordinal) || workload.Ready(s.pods[ordinal]) && unavailable >= limit {
			continue
		}
		if underWay++; s.available(ordinal) {
			unavailable++
		}
		s.deleted = append(s.deleted, s.pods[ordinal])
	}
}

func (s *set) maxUnavailable() int {
	limit := ptr.Deref(s.Spec.UpdateStrategy.RollingUpdate, appsv1.RollingUpdateStatefulSetStrategy{}).MaxUnavailable
	n, _ := intstr.GetScaledValueFromIntOrPercent(limit, s.end-s.first, false) // 0 if there is no limit
	return max(n, 1)
}

// partition returns the lowest ordinal that gets the latest template.
func (s *set) partition() int {
	if rolling := s.Spec.UpdateStrategy.RollingUpdate; rolling != nil {
		return s.first + int(ptr.Deref(rolling.Partition, 0))
	}
	return s.first
}

func (s *set) wants(ordinal int) bool { return s.first <= ordinal && ordinal < s.end }

func (s *set) available(ordinal int) bool {
	pod := s.pods[ordinal]
	return pod != nil && workload.Active(pod) && workload.Available(s.v, pod, s.Spec.MinReadySeconds)
}

func runs(pod *corev1.Pod, revision *appsv1.ControllerRevision) bool {
	return pod.Labels[appsv1.StatefulSetRevisionLabel] == revision.Name
}

func (s *set) fillStatus(status *appsv1.StatefulSetStatus, pods []*corev1.Pod) {
	running := func(revision *appsv1.ControllerRevision) int32 {
		return workload.Count(pods, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil && runs(pod, revision) })
	}
	status.ObservedGeneration, status.CollisionCount = s.Generation, new(ptr.Deref(status.CollisionCount, 0))
	status.Replicas, status.ReadyReplicas = int32(len(pods)), workload.Count(pods, workload.Ready)
	status.AvailableReplicas = workload.Count(pods, func(pod *corev1.Pod) bool { return workload.Available(s.v, pod, s.Spec.MinReadySeconds) })
	status.CurrentRevision, status.CurrentReplicas = s.current.Name, running(s.current)
	status.UpdateRevision, status.UpdatedReplicas = s.latest.Name, running(s.latest)
	if want := *s.Spec.Replicas; status.Replicas == want && status.UpdatedReplicas == want && status.ReadyReplicas == want {
		status.CurrentRevision, status.CurrentReplicas = status.UpdateRevision, want // the update is over
	}
}
