package lifecycle

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// obstacle is why a condition is false. The zero value means that it is true.
type obstacle struct{ reason, message string }

func setConditions(status *corev1.PodStatus, pod *corev1.Pod, s *State, now time.Time) {
	w := conditionWriter{status: status, generation: pod.Generation, now: now}
	containers := containersObstacle(status, pod)
	ready := containers
	if ready == (obstacle{}) {
		ready = gatesObstacle(status, pod)
	}
	initialized := initObstacle(status, pod, s)

	w.set(corev1.PodReadyToStartContainers, s.Sandbox.Ready && s.Volumes.Ready, obstacle{})
	w.set(corev1.PodInitialized, initialized.message == "", initialized)
	w.set(corev1.PodReady, ready == obstacle{}, ready)
	w.set(corev1.ContainersReady, containers == obstacle{}, containers)
	w.set(corev1.PodScheduled, true, obstacle{})
	if s.End != nil && s.End.Disruption {
		w.set(corev1.DisruptionTarget, true, obstacle{corev1.PodReasonTerminationByKubelet, s.End.Message})
	}
	if s.Round > 0 {
		w.set(corev1.AllContainersRestarting, restartingAll(pod, s), obstacle{})
	}
	w.setWhile(corev1.PodResizePending, s.End == nil && s.Resize.Pending != nil, s.Resize.Pending)
	w.setWhile(corev1.PodResizeInProgress, s.End == nil && s.Resize.Due, s.Resize.Failure)
}

func initObstacle(status *corev1.PodStatus, pod *corev1.Pod, s *State) obstacle {
	if status.Phase == corev1.PodSucceeded {
		return obstacle{reason: "PodCompleted"}
	}
	var waiting []string
	for _, c := range pod.Spec.InitContainers[initProgress(pod, s):] {
		waiting = append(waiting, c.Name)
	}
	if len(waiting) == 0 || status.Phase == corev1.PodRunning {
		return obstacle{}
	}
	return obstacle{"ContainersNotInitialized", fmt.Sprintf("containers with incomplete status: %s", waiting)}
}

func containersObstacle(status *corev1.PodStatus, pod *corev1.Pod) obstacle {
	switch status.Phase {
	case corev1.PodSucceeded:
		return obstacle{reason: "PodCompleted"}
	case corev1.PodFailed:
		return obstacle{reason: "PodFailed"}
	}
	var unready []string
	statuses := slices.Concat(status.InitContainerStatuses, status.ContainerStatuses)
	for spec, role := range Containers(pod) {
		ready := slices.ContainsFunc(statuses, func(c corev1.ContainerStatus) bool { return c.Name == spec.Name && c.Ready })
		if !ready && (role == App || role == Sidecar) {
			unready = append(unready, spec.Name)
		}
	}
	if len(unready) == 0 {
		return obstacle{}
	}
	return obstacle{"ContainersNotReady", fmt.Sprintf("containers with unready status: %s", unready)}
}

func gatesObstacle(status *corev1.PodStatus, pod *corev1.Pod) obstacle {
	var closed []string
	for _, gate := range pod.Spec.ReadinessGates {
		switch i := conditionIndex(status, gate.ConditionType); {
		case i < 0:
			closed = append(closed, fmt.Sprintf("corresponding condition of pod readiness gate %q does not exist.", gate.ConditionType))
		case status.Conditions[i].Status != corev1.ConditionTrue:
			closed = append(closed, fmt.Sprintf("the status of pod readiness gate %q is not \"True\", but %s", gate.ConditionType, status.Conditions[i].Status))
		}
	}
	if len(closed) == 0 {
		return obstacle{}
	}
	return obstacle{"ReadinessGatesNotReady", strings.Join(closed, ", ")}
}

func restartingAll(pod *corev1.Pod, s *State) bool {
	for spec, role := range Containers(pod) {
		if c := s.view(spec.Name); role != Ephemeral && c.Running() && c.Current.Round < s.Round {
			return true
		}
	}
	return false
}

type conditionWriter struct {
	status     *corev1.PodStatus
	generation int64
	now        time.Time
}

func (w conditionWriter) set(kind corev1.PodConditionType, holds bool, why obstacle) {
	next := corev1.PodCondition{
		Type: kind, Status: corev1.ConditionFalse, Reason: why.reason, Message: why.message,
		ObservedGeneration: w.generation, LastTransitionTime: stamp(w.now),
	}
	if holds {
		next.Status = corev1.ConditionTrue
	}
	i := conditionIndex(w.status, kind)
	if i < 0 {
		w.status.Conditions = append(w.status.Conditions, next)
		return
	}
	if old := w.status.Conditions[i]; old.Status == next.Status {
		next.LastTransitionTime = old.LastTransitionTime
	}
	w.status.Conditions[i] = next
}

// setWhile keeps a condition that is either true or absent.
func (w conditionWriter) setWhile(kind corev1.PodConditionType, holds bool, why *Failure) {
	switch i := conditionIndex(w.status, kind); {
	case holds && why != nil:
		w.set(kind, true, obstacle{why.Reason, why.Message})
	case holds:
		w.set(kind, true, obstacle{})
	case i >= 0:
		w.status.Conditions = slices.Delete(w.status.Conditions, i, i+1)
	}
}

func conditionIndex(status *corev1.PodStatus, kind corev1.PodConditionType) int {
	return slices.IndexFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
}
