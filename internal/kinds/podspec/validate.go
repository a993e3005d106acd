package podspec

import (
	corev1 "k8s.io/api/core/v1"

	"proa.dev/proa/internal/registry/check"
)

// ValidateTemplate checks a pod template, for which c stands. old may be nil.
func ValidateTemplate(c check.Check, template, _ *corev1.PodTemplateSpec) {
	c.Labels("labels", template.Labels)
	c.Require("spec.containers", len(template.Spec.Containers) > 0)
}

// DropDisabled clears the fields of features that a default server leaves off. Call it in Prepare.
func DropDisabled(spec *corev1.PodSpec) {
	spec.SchedulingGroup, spec.EvictionResponders = nil, nil
}

// ValidateNodeSelector checks a node selector, for which c stands.
func ValidateNodeSelector(c check.Check, selector *corev1.NodeSelector) {
	c.Require("nodeSelectorTerms", len(selector.NodeSelectorTerms) > 0)
}

// ValidateTolerations checks a list of tolerations, for which c stands.
func ValidateTolerations(c check.Check, tolerations []corev1.Toleration) {
	for i, t := range tolerations {
		check.OneOf(c.Index(i), "operator", t.Operator, "", corev1.TolerationOpEqual, corev1.TolerationOpExists)
	}
}

// ValidateClaimSpec checks the spec of a PersistentVolumeClaim, for which c stands.
func ValidateClaimSpec(c check.Check, spec *corev1.PersistentVolumeClaimSpec) {
	c.Require("accessModes", len(spec.AccessModes) > 0)
}

// ValidatePersistentVolumeSpec checks the spec of a PersistentVolume, for which c stands. inline says
// that a VolumeAttachment holds it.
func ValidatePersistentVolumeSpec(c check.Check, spec *corev1.PersistentVolumeSpec, inline bool) {
	c.Require("accessModes", len(spec.AccessModes) > 0)
	c.Require("csi", !inline || spec.CSI != nil)
}
