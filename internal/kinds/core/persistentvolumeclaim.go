package core

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

type claim = corev1.PersistentVolumeClaim

// PersistentVolumeClaims ask for storage. Pods name a claim, and so need not know where its volume is.
var PersistentVolumeClaims = registry.Define(registry.Kind[*claim]{
	Names: namespaced("persistentvolumeclaims", "pvc"),
	Default: func(pvc *claim) {
		podspec.DefaultClaimSpec(&pvc.Spec)
		podspec.RoundUp(pvc.Status.Capacity, pvc.Status.AllocatedResources)
		podspec.Fill(&pvc.Status.Phase, corev1.ClaimPending)
	},
	Prepare: infallible(func(pvc, old *claim) {
		podspec.SettleDataSource(&pvc.Spec, old != nil && old.Spec.DataSource != nil)
		podspec.Fill(&pvc.Status.Phase, corev1.ClaimPending)
	}),
	Validate: func(c check.Check, pvc, old *claim) {
		podspec.ValidateClaimSpec(c.Field("spec"), &pvc.Spec)
		warnOfClassAnnotation(c, pvc)
		if old != nil {
			validateClaimUpdate(c, pvc, old)
		}
	},
	Deletion: registry.Deletion[*claim]{ReturnsObject: true},
	Status: registry.Status(func(pvc *claim) *corev1.PersistentVolumeClaimStatus { return &pvc.Status }, validateClaimStatus).
		Preparing(func(pvc, _ *claim) { pvc.Status.HealthStatus = nil }), // CSIVolumeHealth is off
	Indexes: map[string]func(*claim) []string{ClaimsByVolume: func(pvc *claim) []string { return []string{pvc.Spec.VolumeName} }},
	Columns: []registry.Column[*claim]{
		{Name: "Status", Value: func(pvc *claim) any { return phaseCell(pvc, string(pvc.Status.Phase)) }},
		{Name: "Volume", Value: func(pvc *claim) any { return pvc.Spec.VolumeName }},
		{Name: "Capacity", Value: func(pvc *claim) any {
			if pvc.Spec.VolumeName == "" {
				return ""
			}
			return pvc.Status.Capacity.Storage().String()
		}},
		{Name: "Access Modes", Value: func(pvc *claim) any { return accessModesCell(pvc.Status.AccessModes) }},
		{Name: "StorageClass", Value: func(pvc *claim) any { return storageClass(pvc, ptr.Deref(pvc.Spec.StorageClassName, "")) }},
		{Name: "VolumeAttributesClass", Value: func(pvc *claim) any { return ptr.Deref(pvc.Spec.VolumeAttributesClassName, unset) }},
		{Name: "Age"},
		{Name: "VolumeMode", Wide: true, Value: func(pvc *claim) any { return string(ptr.Deref(pvc.Spec.VolumeMode, unset)) }},
	},
})

// validateClaimUpdate lets a claim get its volume and its class once, and lets a bound one change its
// size and attributes. It undoes those changes in a copy of the spec, and wants the old spec to be left.
func validateClaimUpdate(c check.Check, pvc, old *claim) {
	spec, was := pvc.Spec.DeepCopy(), &old.Spec
	if was.VolumeName == "" {
		spec.VolumeName = ""
	}
	const key = corev1.BetaStorageClassAnnotation
	annotation, annotated := old.Annotations[key]
	if was.StorageClassName == nil && spec.StorageClassName != nil && (!annotated || annotation == *spec.StorageClassName) {
		if _, kept := pvc.Annotations[key]; !kept {
			annotation = "" // the field takes its place
		}
		spec.StorageClassName = nil
	}
	c.Unchanged("metadata.annotations."+key, pvc.Annotations[key], annotation)
	c.Unchanged("volumeMode", spec.VolumeMode, was.VolumeMode)

	// A claim may ask for less only to back out of an expansion that has not happened.
	size := spec.Resources.Requests.Storage()
	c.Forbid("spec.resources.requests.storage", size.Cmp(*was.Resources.Requests.Storage()) < 0 && size.Cmp(*old.Status.Capacity.Storage()) <= 0,
		"field can not be less than status.capacity")
	c.Forbid("spec.volumeAttributesClassName", old.Status.CurrentVolumeAttributesClassName != nil &&
		ptr.Deref(was.VolumeAttributesClassName, "") != "" && ptr.Deref(spec.VolumeAttributesClassName, "") == "", "may not be removed once it has taken effect")
	if old.Status.Phase == corev1.ClaimBound {
		spec.VolumeAttributesClassName = was.VolumeAttributesClassName
		if spec.Resources.Requests != nil {
			spec.Resources.Requests[corev1.ResourceStorage] = was.Resources.Requests[corev1.ResourceStorage]
		}
	}
	c.Forbid("spec", !equality.Semantic.DeepEqual(spec, was), "spec is immutable after creation except resources.requests and volumeAttributesClassName for bound claims")
}

func validateClaimStatus(c check.Check, pvc, _ *claim) {
	c = c.Field("status")
	validateName := func(field string, name corev1.ResourceName) bool {
		return c.Is(field, string(name), content.IsLabelKey) && (!podspec.IsNative(name) || check.OneOf(c, field, name, corev1.ResourceStorage))
	}
	for name, quantity := range pvc.Status.Capacity {
		podspec.ValidateQuantity(c.Field("capacity").Key(string(name)), corev1.ResourceStorage, quantity)
	}
	for name, quantity := range pvc.Status.AllocatedResources {
		if validateName("allocatedResources", name) {
			podspec.ValidateQuantity(c.Field("allocatedResources").Key(string(name)), corev1.ResourceStorage, quantity)
		}
	}
	for name, state := range pvc.Status.AllocatedResourceStatuses {
		validateName("allocatedResourceStatuses", name)
		check.OneOf(c, "allocatedResourceStatuses", state, corev1.PersistentVolumeClaimControllerResizeInProgress, corev1.PersistentVolumeClaimControllerResizeInfeasible,
			corev1.PersistentVolumeClaimNodeResizePending, corev1.PersistentVolumeClaimNodeResizeInProgress, corev1.PersistentVolumeClaimNodeResizeInfeasible)
	}
}
