package podspec

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"proa.dev/proa/internal/registry/check"
)

// ValidateSelected wants the pods of a template to match the selector beside it, or their
// controller would make them without end. c stands for the workload's spec.
func ValidateSelected(c check.Check, selector *metav1.LabelSelector, template *corev1.PodTemplateSpec) {
	if parsed, err := metav1.LabelSelectorAsSelector(selector); err != nil {
		c.Invalid("selector", selector, "invalid label selector")
	} else {
		c.That("template.metadata.labels", template.Labels, parsed.Matches(labels.Set(template.Labels)), "`selector` does not match template `labels`")
	}
}

// WarnOfName warns if a workload's name would make poor host names. c stands for the workload.
func WarnOfName(c check.Check, name string) {
	if faults := validation.IsDNS1123Label(name); len(faults) > 0 {
		c.Warn("metadata.name", "this is used in Pod names and hostnames, which can result in surprising behavior; a DNS label is recommended: %v", faults)
	}
}

// ValidateKeptRunning refuses the settings that would let a replica end. c stands for the pod spec.
func ValidateKeptRunning(c check.Check, spec *corev1.PodSpec) {
	check.OneOf(c, "restartPolicy", spec.RestartPolicy, corev1.RestartPolicyAlways)
	c.Forbid("activeDeadlineSeconds", spec.ActiveDeadlineSeconds != nil, "is not supported for pods that are kept running")
}
