package lifecycle

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// A container that keeps exiting restarts at once the first time, and then after 10 s, 20 s and so on.
const (
	firstBackOff = 10 * time.Second
	maxBackOff   = 5 * time.Minute
	stableAfter  = 10 * time.Minute // a run this long clears the record
)

// restarts reports whether a container that has exited is to run again.
func restarts(pod *corev1.Pod, s *State, spec *corev1.Container, role Role) bool {
	c := s.view(spec.Name)
	switch {
	case role == Ephemeral:
		return false
	case c.Replace, c.Current.Round < s.Round, matchingRule(spec, c.Current.ExitCode) != "":
		return true
	case role == Init && c.succeeded():
		return !s.fresh(c.Current)
	}
	policy := pod.Spec.RestartPolicy
	if spec.RestartPolicy != nil {
		policy = corev1.RestartPolicy(*spec.RestartPolicy)
	}
	switch policy {
	case corev1.RestartPolicyNever:
		return false
	case corev1.RestartPolicyOnFailure:
		return !c.succeeded() || c.Failed != nil // a failed probe counts, however politely the process left
	}
	return true
}

// matchingRule returns the action of the container's first restart rule that matches the exit code, if any does.
func matchingRule(spec *corev1.Container, exitCode int32) corev1.ContainerRestartRuleAction {
	for _, rule := range spec.RestartPolicyRules {
		if on := rule.ExitCodes; on != nil &&
			slices.Contains(on.Values, exitCode) == (on.Operator == corev1.ContainerRestartRuleOnExitCodesOpIn) {
			return rule.Action
		}
	}
	return ""
}

// Crashes counts the short runs in a row, up to and including the latest.
func (c Container) Crashes() int {
	switch r := c.Current; {
	case r == nil || c.Replace:
		return 0
	case !r.StartedAt.IsZero() && r.FinishedAt.Sub(r.StartedAt) >= stableAfter:
		return 1
	default:
		return r.Crashes + 1
	}
}

// backOff is how long the container rests between its exit and its next start.
func (c Container) backOff() time.Duration {
	if c.Crashes() < 2 {
		return 0
	}
	return doubled(firstBackOff, c.Crashes()-2, maxBackOff)
}

// initProgress returns how many of the pod's init containers no longer hold up the containers after them.
func initProgress(pod *corev1.Pod, s *State) int {
	inits := pod.Spec.InitContainers
	for i := range pod.Spec.Containers {
		if s.fresh(s.view(pod.Spec.Containers[i].Name).Current) {
			return len(inits)
		}
	}
	// Whatever has run proves that all before it were through, even if a sidecar among them has since crashed.
	for i := len(inits) - 1; i >= 0; i-- {
		c := s.view(inits[i].Name)
		if !s.fresh(c.Current) {
			continue
		}
		through := c.Running() && c.Started
		if initRole(&inits[i]) == Init {
			through = c.succeeded() && !restarts(pod, s, &inits[i], Init)
		}
		if through && !c.Busy {
			return i + 1
		}
		return i
	}
	return 0
}

// finished reports whether the pod's work is over: an init container has failed for good, or every app container
// has exited for good.
func finished(pod *corev1.Pod, s *State) bool {
	all := true
	for spec, role := range Containers(pod) {
		c := s.view(spec.Name)
		over := c.exited() && !c.Busy && !restarts(pod, s, spec, role)
		if role == Init && over && !c.succeeded() {
			return true
		}
		if role == App && !over {
			all = false
		}
	}
	return all
}
