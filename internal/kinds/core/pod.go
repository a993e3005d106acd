package core

import (
	"cmp"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// Pods are groups of containers that run together on one node.
var Pods = registry.Define(registry.Kind[*corev1.Pod]{
	Names:      inAll(namespaced("pods", "po")),
	Generation: true,
	Default: func(pod *corev1.Pod) {
		podspec.DefaultPod(&pod.Spec)
		defaultPodStatus(&pod.Status)
	},
	Prepare:  infallible(preparePod),
	Validate: validatePod,
	Deletion: registry.Deletion[*corev1.Pod]{Grace: podGrace, ReturnsObject: true},

	Status:  podStatus,
	Parts:   []registry.Part[*corev1.Pod]{ephemeralContainers, resize},
	Actions: []registry.Action[*corev1.Pod]{binding, eviction},
	Streams: []registry.Stream{
		{Name: "attach", Kind: "PodAttachOptions", Verbs: []string{"create", "get"}},
		{Name: "exec", Kind: "PodExecOptions", Verbs: []string{"create", "get"}},
		{Name: "log", Kind: "Pod", Verbs: []string{"get"}},
		{Name: "portforward", Kind: "PodPortForwardOptions", Verbs: []string{"create", "get"}},
		proxy("PodProxyOptions"),
	},

	Fields: map[string]func(*corev1.Pod) string{
		PodsByNode:                 func(pod *corev1.Pod) string { return pod.Spec.NodeName },
		"spec.host":                func(pod *corev1.Pod) string { return pod.Spec.NodeName },
		"spec.restartPolicy":       func(pod *corev1.Pod) string { return string(pod.Spec.RestartPolicy) },
		"spec.schedulerName":       func(pod *corev1.Pod) string { return pod.Spec.SchedulerName },
		"spec.serviceAccountName":  func(pod *corev1.Pod) string { return pod.Spec.ServiceAccountName },
		"spec.hostNetwork":         func(pod *corev1.Pod) string { return strconv.FormatBool(pod.Spec.HostNetwork) },
		"status.phase":             func(pod *corev1.Pod) string { return string(pod.Status.Phase) },
		"status.podIP":             func(pod *corev1.Pod) string { return pod.Status.PodIP },
		"status.podIPs":            func(*corev1.Pod) string { return "" }, // stock servers take it, and match no address
		"status.nominatedNodeName": func(pod *corev1.Pod) string { return pod.Status.NominatedNodeName },
	},
	Indexes: map[string]func(*corev1.Pod) []string{
		PodsByNode:          func(pod *corev1.Pod) []string { return []string{pod.Spec.NodeName} },
		PodsByClaim:         ClaimNames,
		PodsByResourceClaim: ResourceClaimNames,
	},
	Columns: podColumns,
})

func preparePod(pod, old *corev1.Pod) {
	podspec.DropDisabled(&pod.Spec)
	if old != nil {
		podspec.Fill(&pod.Spec.Resources, old.Spec.Resources) // a client older than the field leaves it out
		return
	}
	podspec.FillPodResources(pod)
	podspec.NarrowSelectors(pod)
	podspec.AdoptAppArmorAnnotations(pod)
	pod.Status = corev1.PodStatus{Phase: corev1.PodPending, QOSClass: podspec.QOSClass(&pod.Spec)}
	if len(pod.Spec.SchedulingGates) > 0 {
		setPodCondition(pod, corev1.PodCondition{
			Type: corev1.PodScheduled, Status: corev1.ConditionFalse,
			Reason: corev1.PodReasonSchedulingGated, Message: "Scheduling is blocked due to non-empty scheduling gates",
		})
	}
}

func validatePod(c check.Check, pod, old *corev1.Pod) {
	if old != nil {
		validatePodUpdate(c, pod, old)
		return
	}
	podspec.ValidatePod(c, pod)
	c.Forbid("spec.ephemeralContainers", len(pod.Spec.EphemeralContainers) > 0, "cannot be set on create")
	c.Forbid("spec.nodeName", pod.Spec.NodeName != "" && len(pod.Spec.SchedulingGates) > 0, "cannot be set until all schedulingGates have been cleared")
	if len(pod.Name) > content.DNS1123LabelMaxLength || strings.Contains(pod.Name, ".") {
		podspec.WarnOfName(c, pod.Name)
	}
	podspec.Warn(c, &pod.ObjectMeta, &pod.Spec)
}

// podGrace gives a pod time to stop, unless nothing of it can be running.
func podGrace(pod *corev1.Pod, requested *int64) int64 {
	if pod.Spec.NodeName == "" || hasEnded(pod) {
		return 0
	}
	return ptr.Deref(cmp.Or(requested, pod.Spec.TerminationGracePeriodSeconds), 0)
}

func hasEnded(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// podCondition returns a pod's condition of some type, or nil.
func podCondition(pod *corev1.Pod, conditionType corev1.PodConditionType) *corev1.PodCondition {
	for i := range pod.Status.Conditions {
		if condition := &pod.Status.Conditions[i]; condition.Type == conditionType {
			return condition
		}
	}
	return nil
}

func podIs(pod *corev1.Pod, conditionType corev1.PodConditionType) bool {
	condition := podCondition(pod, conditionType)
	return condition != nil && condition.Status == corev1.ConditionTrue
}

func setPodCondition(pod *corev1.Pod, condition corev1.PodCondition) {
	condition.LastTransitionTime = now()
	was := podCondition(pod, condition.Type)
	if was == nil {
		pod.Status.Conditions = append(pod.Status.Conditions, condition)
		return
	}
	if was.Status == condition.Status {
		condition.LastTransitionTime = was.LastTransitionTime
	}
	*was = condition
}
