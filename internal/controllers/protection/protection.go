// Package protection holds up the deletion of claims, volumes and attribute classes while they are in use.
package protection

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/kinds/core"
	"proa.dev/proa/internal/store"
)

// guard keeps a finalizer on obj until it is being deleted and is not in use. Admission gives new
// objects theirs. inUse is called only when it matters, so that what it reads wakes nothing until then.
func guard(obj store.Object, finalizer string, inUse func() bool) control.Action {
	switch guarded, deleting := slices.Contains(obj.GetFinalizers(), finalizer), obj.GetDeletionTimestamp() != nil; {
	case !guarded && !deleting:
		return control.Update(obj, func(o store.Object) { o.SetFinalizers(append(o.GetFinalizers(), finalizer)) })
	case guarded && deleting && !inUse():
		return workload.WithoutFinalizer(obj, finalizer)
	}
	return control.Action{}
}

// NewVolumes returns the controller that keeps a volume while it is bound.
func NewVolumes() control.Controller {
	return control.For("persistentvolume-protection", func(_ *control.View, pv *corev1.PersistentVolume) []control.Action {
		return []control.Action{guard(pv, "kubernetes.io/pv-protection", func() bool { return pv.Status.Phase == corev1.VolumeBound })}
	}).As("pv-protection-controller")
}

// NewClaims returns the controller that keeps a claim while a pod on a node has it, and notes since when none has.
func NewClaims() control.Controller {
	return control.For("persistentvolumeclaim-protection", func(v *control.View, claim *corev1.PersistentVolumeClaim) []control.Action {
		pods := store.Find[*corev1.Pod](v, claim.Namespace, store.Indexed(core.PodsByClaim, claim.Name))
		action := guard(claim, "kubernetes.io/pvc-protection", func() bool {
			return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return holds(pod, claim) })
		})
		if action.Verb == "" && claim.Status.Phase == corev1.ClaimBound && claim.DeletionTimestamp == nil {
			action = noteUse(v, claim, workload.Count(pods, workload.Finished) == int32(len(pods)))
		}
		return []control.Action{action}
	}).As("pvc-protection-controller")
}

// holds is false of a pod with no node, which the scheduler won't give one while its claim is being
// deleted. A pod that has stopped lets go of its own ephemeral claim, or in a foreground deletion each would wait for the other.
func holds(pod *corev1.Pod, claim *corev1.PersistentVolumeClaim) bool {
	named := slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claim.Name
	})
	stopped := pod.DeletionTimestamp != nil && ptr.Deref(pod.DeletionGracePeriodSeconds, 1) == 0
	return pod.Spec.NodeName != "" && (named || !stopped && metav1.IsControlledBy(claim, pod))
}

func noteUse(v *control.View, claim *corev1.PersistentVolumeClaim, unused bool) control.Action {
	want := corev1.PersistentVolumeClaimCondition{Type: corev1.PersistentVolumeClaimUnused, Status: corev1.ConditionFalse, Reason: "PodUsingPVC", LastTransitionTime: v.Stamp()}
	if unused {
		want.Status, want.Reason = corev1.ConditionTrue, "NoPodsUsingPVC"
	}
	i := slices.IndexFunc(claim.Status.Conditions, func(c corev1.PersistentVolumeClaimCondition) bool { return c.Type == want.Type })
	if i >= 0 && claim.Status.Conditions[i].Status == want.Status {
		return control.Action{}
	}
	return control.UpdateStatus(claim, func(claim *corev1.PersistentVolumeClaim) {
		if i < 0 {
			claim.Status.Conditions = append(claim.Status.Conditions, want)
		} else {
			claim.Status.Conditions[i] = want
		}
	})
}

// NewAttributeClasses returns the controller that keeps a VolumeAttributesClass while a volume or a claim names it.
func NewAttributeClasses() control.Controller {
	return control.For("volumeattributesclass-protection", func(v *control.View, class *storagev1.VolumeAttributesClass) []control.Action {
		is := func(name *string) bool { return ptr.Deref(name, "") == class.Name }
		byVolume := func(pv *corev1.PersistentVolume) bool { return is(pv.Spec.VolumeAttributesClassName) }
		byClaim := func(c *corev1.PersistentVolumeClaim) bool {
			change := c.Status.ModifyVolumeStatus
			return is(c.Spec.VolumeAttributesClassName) || is(c.Status.CurrentVolumeAttributesClassName) || change != nil && is(&change.TargetVolumeAttributesClassName)
		}
		return []control.Action{guard(class, "kubernetes.io/vac-protection", func() bool {
			return slices.ContainsFunc(store.List[*corev1.PersistentVolume](v, ""), byVolume) || slices.ContainsFunc(store.List[*corev1.PersistentVolumeClaim](v, ""), byClaim)
		})}
	})
}
