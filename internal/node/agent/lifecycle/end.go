package lifecycle

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// MinGrace is the least time that a container gets between SIGTERM and SIGKILL when its pod ends.
const MinGrace = 2 * time.Second

// Advance makes the changes of state that need no I/O: it notices that the pod is over, or that it starts over.
func (s *State) Advance(pod *corev1.Pod, now time.Time) {
	switch deadline := activeDeadline(pod, s); {
	case pod.DeletionTimestamp != nil:
		s.Finish(End{KillAt: now.Add(seconds(ptr.Deref(pod.DeletionGracePeriodSeconds, 0)))})
	case s.End != nil:
	case Terminal(pod.Status.Phase), finished(pod, s):
		s.Finish(End{KillAt: now.Add(Grace(pod))})
	case !deadline.IsZero() && !now.Before(deadline):
		s.Finish(End{
			KillAt: now.Add(Grace(pod)),
			Reason: "DeadlineExceeded", Message: "Pod was active on the node longer than the specified deadline",
		})
	case startsOver(pod, s):
		s.Round++
	}
}

// Finish ends the pod. The first cause stands, and a later one can only shorten the grace period.
func (s *State) Finish(end End) {
	if s.End == nil {
		s.End = &end
	} else if end.KillAt.Before(s.End.KillAt) {
		s.End.KillAt = end.KillAt
	}
}

// Terminal reports whether a pod in that phase never runs again.
func Terminal(phase corev1.PodPhase) bool {
	return phase == corev1.PodSucceeded || phase == corev1.PodFailed
}

// Critical reports whether the node can't do without the pod, and so never ends it to make room: it is static, or of
// a system priority class.
func Critical(pod *corev1.Pod) bool {
	_, static := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return static || ptr.Deref(pod.Spec.Priority, 0) >= 2_000_000_000
}

// Grace is the time that the pod's containers get to stop by themselves.
func Grace(pod *corev1.Pod) time.Duration {
	return seconds(ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds))
}

// seconds converts a count from the API, which may be too large for a Duration.
func seconds(n int64) time.Duration { return time.Duration(min(n, 1<<32)) * time.Second }

func activeDeadline(pod *corev1.Pod, s *State) time.Time {
	if pod.Spec.ActiveDeadlineSeconds == nil || s.StartTime.IsZero() {
		return time.Time{}
	}
	return s.StartTime.Add(seconds(*pod.Spec.ActiveDeadlineSeconds))
}

func startsOver(pod *corev1.Pod, s *State) bool {
	for spec := range Containers(pod) {
		if c := s.view(spec.Name); c.exited() && c.Current.Round == s.Round &&
			matchingRule(spec, c.Current.ExitCode) == corev1.ContainerRestartRuleActionRestartAllContainers {
			return true
		}
	}
	return false
}

// windDown stops the containers that do the work, then the sidecars that serve them, last first, and then releases
// the sandbox.
func (p *planner) windDown() {
	var workers, sidecars []string
	busy := p.s.Sandbox.Busy || p.s.Volumes.Busy || p.s.Resize.Busy
	for spec, role := range Containers(p.pod) {
		c := p.s.view(spec.Name)
		busy = busy || c.Busy
		if c.Running() && role == Sidecar {
			sidecars = append(sidecars, spec.Name)
		} else if c.Running() {
			workers = append(workers, spec.Name)
		}
	}
	next := workers
	switch killAt := p.s.End.KillAt; {
	case len(sidecars) == 0:
	case p.reached(killAt): // no time is left to take turns
		next = slices.Concat(workers, sidecars)
	case len(workers) == 0:
		next = sidecars[len(sidecars)-1:]
	}
	for _, name := range next {
		p.stop(Stop{Name: name, By: p.killTime(), Why: "Stopping container " + name})
	}
	p.Release = len(next) == 0 && !busy && !p.s.End.Done && p.due(p.s.End.Task)
}

func (p *planner) killTime() time.Time {
	if soonest := p.now.Add(MinGrace); p.s.End.KillAt.Before(soonest) {
		return soonest
	}
	return p.s.End.KillAt
}
