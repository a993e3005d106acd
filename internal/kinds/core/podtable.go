package core

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
)

var podColumns = []registry.Column[*corev1.Pod]{
	{Name: "Ready", Value: func(pod *corev1.Pod) any {
		s := summarise(pod)
		return fmt.Sprintf("%d/%d", s.ready, s.total)
	}},
	{Name: "Status", Value: func(pod *corev1.Pod) any { return summarise(pod).status }},
	{Name: "Restarts", Value: func(pod *corev1.Pod) any { return summarise(pod).restarts.String() }},
	{Name: "Age"},
	{Name: "IP", Wide: true, Value: func(pod *corev1.Pod) any { return cmp.Or(pod.Status.PodIP, none) }},
	{Name: "Node", Wide: true, Value: func(pod *corev1.Pod) any { return cmp.Or(pod.Spec.NodeName, none) }},
	{Name: "Nominated Node", Wide: true, Value: func(pod *corev1.Pod) any { return cmp.Or(pod.Status.NominatedNodeName, none) }},
	{Name: "Readiness Gates", Wide: true, Value: readinessGates},
}

// A summary is a pod's state in the few words that kubectl get has room for.
type summary struct {
	status       string
	ready, total int
	restarts     restarts
}

type restarts struct {
	count int64
	last  metav1.Time
}

func (r *restarts) add(status *corev1.ContainerStatus) {
	r.count += int64(status.RestartCount)
	if ended := status.LastTerminationState.Terminated; ended != nil && r.last.Before(&ended.FinishedAt) {
		r.last = ended.FinishedAt
	}
}

func (r restarts) String() string {
	if r.count == 0 || r.last.IsZero() {
		return strconv.FormatInt(r.count, 10)
	}
	return fmt.Sprintf("%d (%s ago)", r.count, registry.Age(r.last))
}

// summarise lets the most pressing news win: deletion, then the first container with something to
// report, then the pod's own reason or phase.
func summarise(pod *corev1.Pod) summary {
	s := summary{status: cmp.Or(pod.Status.Reason, string(pod.Status.Phase)), total: len(pod.Spec.Containers)}
	if scheduled := podCondition(pod, corev1.PodScheduled); scheduled != nil && scheduled.Reason == corev1.PodReasonSchedulingGated {
		s.status = corev1.PodReasonSchedulingGated
	}
	sidecarRestarts, initialising := s.addInitContainers(pod)
	if !initialising || podIs(pod, corev1.PodInitialized) {
		s.restarts = sidecarRestarts
		s.addContainers(pod)
	}
	switch {
	case pod.DeletionTimestamp == nil:
	case pod.Status.Reason == "NodeLost":
		s.status = "Unknown"
	case !hasEnded(pod):
		s.status = "Terminating"
	}
	return s
}

func (s *summary) addInitContainers(pod *corev1.Pod) (ofSidecars restarts, initialising bool) {
	sidecars := map[string]bool{}
	for i := range pod.Spec.InitContainers {
		if container := &pod.Spec.InitContainers[i]; podspec.IsSidecar(container) {
			sidecars[container.Name] = true
			s.total++
		}
	}
	for i := range pod.Status.InitContainerStatuses {
		status := &pod.Status.InitContainerStatuses[i]
		if s.restarts.add(status); sidecars[status.Name] {
			ofSidecars.add(status)
		}
		switch news := newsOf(status.State); {
		case status.State.Terminated != nil && status.State.Terminated.ExitCode == 0:
		case sidecars[status.Name] && ptr.Deref(status.Started, false):
			if status.Ready {
				s.ready++
			}
		case news != "" && news != "PodInitializing":
			s.status = "Init:" + news
			return ofSidecars, true
		default:
			s.status = fmt.Sprintf("Init:%d/%d", i, len(pod.Spec.InitContainers))
			return ofSidecars, true
		}
	}
	return ofSidecars, false
}

func (s *summary) addContainers(pod *corev1.Pod) {
	var running bool
	var failure string
	for i := range slices.Backward(pod.Status.ContainerStatuses) {
		status := &pod.Status.ContainerStatuses[i]
		s.restarts.add(status)
		if news := newsOf(status.State); news != "" {
			s.status = news
		} else if status.Ready && status.State.Running != nil {
			running = true
			s.ready++
		}
		if ended := status.State.Terminated; ended != nil && ended.ExitCode != 0 {
			failure = s.status
		}
	}
	// One container's success is not the pod's.
	switch {
	case s.status != "Completed":
	case running && podIs(pod, corev1.PodReady):
		s.status = "Running"
	case failure != "":
		s.status = failure
	case running:
		s.status = "NotReady"
	}
}

// newsOf says why a container is not running, if that is known.
func newsOf(state corev1.ContainerState) string {
	switch ended := state.Terminated; {
	case state.Waiting != nil && state.Waiting.Reason != "":
		return state.Waiting.Reason
	case ended == nil:
		return ""
	case ended.Reason != "":
		return ended.Reason
	case ended.Signal != 0:
		return fmt.Sprintf("Signal:%d", ended.Signal)
	default:
		return fmt.Sprintf("ExitCode:%d", ended.ExitCode)
	}
}

func readinessGates(pod *corev1.Pod) any {
	if len(pod.Spec.ReadinessGates) == 0 {
		return none
	}
	open := 0
	for _, gate := range pod.Spec.ReadinessGates {
		if podIs(pod, gate.ConditionType) {
			open++
		}
	}
	return fmt.Sprintf("%d/%d", open, len(pod.Spec.ReadinessGates))
}
