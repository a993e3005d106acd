package lifecycle

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/kubectl/pkg/util/qos"
	"k8s.io/utils/ptr"
)

// Status returns the pod's status. It starts from pod.Status, so what other writers put there stays.
func Status(pod *corev1.Pod, s *State, now time.Time) corev1.PodStatus {
	status := *pod.Status.DeepCopy()
	if Terminal(status.Phase) {
		return status
	}
	status.ObservedGeneration = pod.Generation
	status.Phase = phase(pod, s)
	status.QOSClass = qos.GetPodQOS(pod)
	status.Reason, status.Message = "", ""
	if s.End != nil && s.End.Done {
		status.Reason, status.Message = s.End.Reason, s.End.Message
	}
	if !s.StartTime.IsZero() {
		status.StartTime = new(stamp(s.StartTime))
	}
	if pod.Spec.Resources != nil && !s.Resize.Due {
		status.Resources = pod.Spec.Resources
		status.AllocatedResources = resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	}
	setAddresses(&status, pod, s)
	setContainers(&status, pod, s, now)
	setConditions(&status, pod, s, now)
	return status
}

// phase turns terminal only when the pod has let go of everything, since the scheduler then reuses its room.
func phase(pod *corev1.Pod, s *State) corev1.PodPhase {
	allRan, allSucceeded := true, true
	for i := range pod.Spec.Containers {
		c := s.view(pod.Spec.Containers[i].Name)
		allRan = allRan && (c.Previous != nil || c.exited() || c.Running() && !c.Busy)
		allSucceeded = allSucceeded && c.succeeded()
	}
	switch done := s.End != nil && s.End.Done; {
	case done && allSucceeded && s.End.Reason == "":
		return corev1.PodSucceeded
	case done:
		return corev1.PodFailed
	case allRan:
		return corev1.PodRunning
	}
	return corev1.PodPending
}

// PodIPs returns the addresses at which the pod is reached.
func (s *State) PodIPs(pod *corev1.Pod) []string {
	if pod.Spec.HostNetwork {
		return s.HostIPs
	}
	return s.Sandbox.IPs
}

func setAddresses(status *corev1.PodStatus, pod *corev1.Pod, s *State) {
	if len(s.HostIPs) > 0 {
		status.HostIP, status.HostIPs = s.HostIPs[0], nil
		for _, ip := range s.HostIPs {
			status.HostIPs = append(status.HostIPs, corev1.HostIP{IP: ip})
		}
	}
	if ips := s.PodIPs(pod); len(ips) > 0 {
		status.PodIP, status.PodIPs = ips[0], nil
		for _, ip := range ips {
			status.PodIPs = append(status.PodIPs, corev1.PodIP{IP: ip})
		}
	}
}

func setContainers(status *corev1.PodStatus, pod *corev1.Pod, s *State, now time.Time) {
	status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses = nil, nil, nil
	if s.StartTime.IsZero() {
		return
	}
	for spec, role := range Containers(pod) {
		list := &status.InitContainerStatuses
		switch role {
		case App:
			list = &status.ContainerStatuses
		case Ephemeral:
			list = &status.EphemeralContainerStatuses
		}
		*list = append(*list, containerStatus(pod, s, spec, role, now))
	}
}

func containerStatus(pod *corev1.Pod, s *State, spec *corev1.Container, role Role, now time.Time) corev1.ContainerStatus {
	c := s.view(spec.Name)
	status := corev1.ContainerStatus{Name: spec.Name, Image: spec.Image, VolumeMounts: mountStatuses(spec, c.Current)}
	status.State, status.LastTerminationState = containerState(pod, s, spec, role, now)
	running := status.State.Running != nil
	status.Started = new(running && c.Started)
	switch role {
	case Init:
		status.Ready = c.succeeded()
	case Sidecar, App:
		status.Ready = running && c.Started && c.Ready
	}
	if r := c.Current; r != nil {
		status.ContainerID, status.RestartCount, status.User = r.ID, r.Attempt, r.User
		status.Image, status.ImageID = r.Image, r.ImageID
	}
	if role != Ephemeral {
		status.AllocatedResources, status.Resources = spec.Resources.Requests, &spec.Resources
		if running {
			status.Resources = new(c.Current.Resources)
		}
	}
	return status
}

func containerState(pod *corev1.Pod, s *State, spec *corev1.Container, role Role, now time.Time) (state, last corev1.ContainerState) {
	c := s.view(spec.Name)
	last = terminated(c.Previous)
	initialized := initProgress(pod, s) == len(pod.Spec.InitContainers)
	waiting := &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}
	if !initialized && role != Ephemeral {
		waiting.Reason = "PodInitializing"
	}
	if c.Failure != nil {
		waiting = &corev1.ContainerStateWaiting{Reason: c.Failure.Reason, Message: c.Failure.Message}
	}
	switch {
	case c.Running() && !c.Busy:
		return corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: stamp(c.Current.StartedAt)}}, last
	case c.exited() && (s.End != nil || !restarts(pod, s, spec, role)):
		return terminated(c.Current), last
	case c.exited():
		last = terminated(c.Current)
		if rest := c.backOff(); rest > 0 && now.Before(c.Current.FinishedAt.Add(rest)) {
			waiting = &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff", Message: fmt.Sprintf(
				"back-off %s restarting failed container=%s pod=%s_%s(%s)", rest, spec.Name, pod.Name, pod.Namespace, pod.UID)}
		}
	case s.End != nil && s.End.Done && initialized:
		return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
			ExitCode: LostExitCode, Reason: LostReason, Message: "The pod ended before the container started",
		}}, last
	}
	return corev1.ContainerState{Waiting: waiting}, last
}

// A container whose exit nobody saw is reported as killed. The Job controller relies on these values.
const (
	LostExitCode = 137
	LostReason   = "ContainerStatusUnknown"
)

func terminated(r *Run) corev1.ContainerState {
	if r == nil || r.Stage != Exited {
		return corev1.ContainerState{}
	}
	return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
		ContainerID: r.ID, ExitCode: r.ExitCode, Reason: r.Reason, Message: r.Message,
		StartedAt: stamp(r.StartedAt), FinishedAt: stamp(r.FinishedAt),
	}}
}

func mountStatuses(spec *corev1.Container, r *Run) []corev1.VolumeMountStatus {
	var statuses []corev1.VolumeMountStatus
	for _, m := range spec.VolumeMounts {
		status := corev1.VolumeMountStatus{Name: m.Name, MountPath: m.MountPath, ReadOnly: m.ReadOnly}
		if m.ReadOnly {
			status.RecursiveReadOnly = new(ptr.Deref(m.RecursiveReadOnly, corev1.RecursiveReadOnlyDisabled))
		}
		if r != nil && r.VolumeImages[m.Name] != "" {
			status.VolumeStatus = &corev1.VolumeStatus{Image: &corev1.ImageVolumeStatus{ImageRef: r.VolumeImages[m.Name]}}
		}
		statuses = append(statuses, status)
	}
	return statuses
}

// stamp cuts a time to the API's precision, so that a status compares equal to its stored copy.
func stamp(t time.Time) metav1.Time { return metav1.NewTime(t.Truncate(time.Second)) }
