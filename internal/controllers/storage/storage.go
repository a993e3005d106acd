// Package storage holds what the scheduler and the controllers of volumes agree on.
package storage

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/store"
)

// ClassOf returns a claim's storage class, or nil.
func ClassOf(objects store.Reader, claim *corev1.PersistentVolumeClaim) *storagev1.StorageClass {
	return store.Get[*storagev1.StorageClass](objects, "", volumehelper.GetPersistentVolumeClaimClass(claim))
}

// VolumeOf returns the volume that a claim names, or nil.
func VolumeOf(objects store.Reader, claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolume {
	return store.Get[*corev1.PersistentVolume](objects, "", claim.Spec.VolumeName)
}

// WaitsForConsumer reports whether it is the scheduler that chooses volumes of a class, which may be nil.
func WaitsForConsumer(class *storagev1.StorageClass) bool {
	return class != nil && ptr.Deref(class.VolumeBindingMode, "") == storagev1.VolumeBindingWaitForFirstConsumer
}

// IsBound reports whether a claim has been given its volume, as opposed to asking for one by name.
func IsBound(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Spec.VolumeName != "" && metav1.HasAnnotation(claim.ObjectMeta, volumehelper.AnnBindCompleted)
}

// SetAside points a volume, which must be the caller's own copy, at a claim. It is the first half of
// binding them, and the half that decides a race: only one such write to a volume can succeed.
func SetAside(volume *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) {
	if !volumehelper.IsVolumeBoundToClaim(volume, claim) {
		metav1.SetMetaDataAnnotation(&volume.ObjectMeta, volumehelper.AnnBoundByController, "yes")
	} else if volume.Spec.ClaimRef.UID == claim.UID {
		return
	}
	volume.Spec.ClaimRef = &corev1.ObjectReference{
		APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID, ResourceVersion: claim.ResourceVersion,
	}
}
