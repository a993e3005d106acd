package job

import (
	"cmp"
	"fmt"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/controllers/workload"
)

// verdict returns the FailureTarget or SuccessCriteriaMet condition that the Job has earned, or nil.
func (r *run) verdict() *batchv1.JobCondition {
	if decided := r.decided(); decided != nil {
		return decided
	}
	if reason, message := r.whyFailed(); reason != "" {
		return &batchv1.JobCondition{Type: batchv1.JobFailureTarget, Status: corev1.ConditionTrue, Reason: reason, Message: message}
	}
	if reason, message := r.whySucceeded(); reason != "" {
		return &batchv1.JobCondition{Type: batchv1.JobSuccessCriteriaMet, Status: corev1.ConditionTrue, Reason: reason, Message: message}
	}
	return nil
}

// decided returns the verdict that is already in the status. It is final.
func (r *run) decided() *batchv1.JobCondition {
	return holds(r.status, batchv1.JobFailureTarget, batchv1.JobSuccessCriteriaMet)
}

func (r *run) whyFailed() (reason, message string) {
	for _, pod := range r.pods {
		if action, why := r.policyFor(pod); tracked(pod) && action == batchv1.PodFailurePolicyActionFailJob {
			return batchv1.JobReasonPodFailurePolicy, why
		}
	}
	spec, failedIndexes := &r.Spec, int32(r.failedIndexes.size())
	switch {
	case r.failed > *spec.BackoffLimit || r.restarts() >= max(*spec.BackoffLimit, 1):
		return batchv1.JobReasonBackoffLimitExceeded, "Job has reached the specified backoff limit"
	case spec.ActiveDeadlineSeconds != nil && !r.suspended() && r.v.Reached(r.status.StartTime.Add(workload.Seconds(*spec.ActiveDeadlineSeconds))):
		return batchv1.JobReasonDeadlineExceeded, "Job was active longer than specified deadline"
	case spec.MaxFailedIndexes != nil && failedIndexes > *spec.MaxFailedIndexes:
		return batchv1.JobReasonMaxFailedIndexesExceeded, "Job has exceeded the specified maximal number of failed indexes"
	case failedIndexes > 0 && failedIndexes+r.succeeded >= *spec.Completions:
		return batchv1.JobReasonFailedIndexes, "Job has failed indexes"
	}
	return "", ""
}

func (r *run) whySucceeded() (reason, message string) {
	for i, rule := range ptr.Deref(r.Spec.SuccessPolicy, batchv1.SuccessPolicy{}).Rules {
		have, need := int(r.succeeded), 0
		if rule.SucceededIndexes != nil {
			named := parseIndexes(*rule.SucceededIndexes, int(*r.Spec.Completions))
			have, need = named.shared(r.completedIndexes), named.size()
		}
		if need = cmp.Or(int(ptr.Deref(rule.SucceededCount, 0)), need); need > 0 && have >= need {
			return batchv1.JobReasonSuccessPolicy, fmt.Sprintf("Matched rules at index %d", i)
		}
	}
	if r.succeeded >= ptr.Deref(r.Spec.Completions, 1) && len(r.active) == 0 {
		return batchv1.JobReasonCompletionsReached, "Reached expected number of succeeded pods"
	}
	return "", ""
}

// restarts counts the failures that a pod hides by restarting its containers.
func (r *run) restarts() (n int32) {
	if r.Spec.Template.Spec.RestartPolicy != corev1.RestartPolicyOnFailure {
		return 0
	}
	for _, pod := range r.active {
		for _, container := range containerStatuses(pod) {
			n += container.RestartCount
		}
	}
	return n
}

func (r *run) countsAsFailure(pod *corev1.Pod) bool {
	action, _ := r.policyFor(pod)
	return r.hasFailed(pod) && action != batchv1.PodFailurePolicyActionIgnore && (!r.indexed() || r.indexOf(pod) >= 0)
}

func (r *run) failsItsIndex(pod *corev1.Pod) bool {
	action, _ := r.policyFor(pod)
	return r.countsAsFailure(pod) && (action == batchv1.PodFailurePolicyActionFailIndex || triesBefore(pod).counted >= int(*r.Spec.BackoffLimitPerIndex))
}

// policyFor returns the action of the first rule that a failed pod matches, and why it does.
func (r *run) policyFor(pod *corev1.Pod) (batchv1.PodFailurePolicyAction, string) {
	if r.Spec.PodFailurePolicy == nil || pod.Status.Phase != corev1.PodFailed {
		return "", ""
	}
	for i, rule := range r.Spec.PodFailurePolicy.Rules {
		if match := cmp.Or(matchExitCode(rule.OnExitCodes, pod), matchCondition(rule.OnPodConditions, pod)); match != "" {
			return rule.Action, fmt.Sprintf("%s matching %s rule at index %d", match, rule.Action, i)
		}
	}
	return "", ""
}

func matchExitCode(rule *batchv1.PodFailurePolicyOnExitCodesRequirement, pod *corev1.Pod) string {
	if rule == nil {
		return ""
	}
	for _, container := range containerStatuses(pod) {
		exit := container.State.Terminated
		if exit != nil && exit.ExitCode != 0 && ptr.Deref(rule.ContainerName, container.Name) == container.Name &&
			slices.Contains(rule.Values, exit.ExitCode) == (rule.Operator == batchv1.PodFailurePolicyOnExitCodesOpIn) {
			return fmt.Sprintf("Container %s for pod %s/%s failed with exit code %d", container.Name, pod.Namespace, pod.Name, exit.ExitCode)
		}
	}
	return ""
}

func matchCondition(patterns []batchv1.PodFailurePolicyOnPodConditionsPattern, pod *corev1.Pod) string {
	for _, pattern := range patterns {
		if c := workload.Condition(pod, pattern.Type); c != nil && c.Status == pattern.Status {
			return fmt.Sprintf("Pod %s/%s has condition %s", pod.Namespace, pod.Name, c.Type)
		}
	}
	return ""
}

func containerStatuses(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses)
}
