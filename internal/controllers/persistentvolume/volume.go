package persistentvolume

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/store"
)

// NewVolumes returns the controller that keeps each volume's phase.
func NewVolumes() control.Controller { return control.For(name, planVolume).As(account) }

func planVolume(v *control.View, pv *volume) []control.Action {
	ref := pv.Spec.ClaimRef
	if ref == nil || ref.UID == "" { // free, or kept for a claim by name
		return enter(pv, corev1.VolumeAvailable, "")
	}
	switch c := store.Get[*claim](v, ref.Namespace, ref.Name); {
	case c == nil || c.UID != ref.UID:
		return release(pv)
	case c.Spec.VolumeName == pv.Name:
		return enter(pv, corev1.VolumeBound, "")
	case c.Spec.VolumeName == "" && volumehelper.CheckVolumeModeMismatches(&c.Spec, &pv.Spec):
		return []control.Action{
			control.Warning(pv, "VolumeMismatch", "Cannot bind PersistentVolume to requested PersistentVolumeClaim %q due to incompatible volumeMode.", c.Name),
			control.Warning(c, "VolumeMismatch", "Cannot bind PersistentVolume %q to requested PersistentVolumeClaim due to incompatible volumeMode.", pv.Name),
		}
	case c.Spec.VolumeName == "":
		return nil // the claim's half is still to be written
	case metav1.HasAnnotation(pv.ObjectMeta, volumehelper.AnnDynamicallyProvisioned) && pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete:
		return release(pv) // made for a claim that found another volume first
	}
	return []control.Action{control.Update(pv, func(pv *volume) {
		if pv.Spec.ClaimRef.UID = ""; metav1.HasAnnotation(pv.ObjectMeta, volumehelper.AnnBoundByController) {
			pv.Spec.ClaimRef = nil
			delete(pv.Annotations, volumehelper.AnnBoundByController)
		}
	})}
}

// release keeps a volume from other claims, since it still holds the last one's data. The control
// plane never deletes data itself: the provisioner that made a volume does, on seeing it released.
func release(pv *volume) []control.Action {
	provisioner, policy := pv.Annotations[volumehelper.AnnDynamicallyProvisioned], pv.Spec.PersistentVolumeReclaimPolicy
	var reason, message string
	switch {
	case policy == corev1.PersistentVolumeReclaimRecycle:
		reason, message = "VolumeFailedRecycle", "The Recycle policy is not supported; empty the volume and remove its claimRef to use it again"
	case policy == corev1.PersistentVolumeReclaimDelete && (provisioner == "" || isBuiltIn(provisioner)):
		reason, message = "VolumeFailedDelete", "No provisioner made this volume, so none will delete it; delete it and its storage yourself"
	default:
		return enter(pv, corev1.VolumeReleased, "")
	}
	if pv.Status.Phase == corev1.VolumeFailed {
		return nil
	}
	return append(enter(pv, corev1.VolumeFailed, message), control.Warning(pv, reason, "%s", message))
}

func enter(pv *volume, phase corev1.PersistentVolumePhase, message string) []control.Action {
	if pv.Status.Phase == phase {
		return nil
	}
	return []control.Action{control.UpdateStatus(pv, func(pv *volume) { pv.Status.Phase, pv.Status.Message = phase, message })}
}
