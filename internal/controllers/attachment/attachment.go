// Package attachment attaches CSI volumes to the nodes whose pods use them, and detaches them afterwards.
//
// It asks a driver to attach by creating a VolumeAttachment, and to detach by deleting it. Detaching a
// mounted volume corrupts it, so there is a handshake in the node's status: a node lists a volume in
// volumesInUse before it mounts, and mounts only what is in volumesAttached. A volume is detached
// only once it is in neither.
package attachment

import (
	"crypto/sha256"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/storage"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/kinds/core"
	storagekinds "proa.dev/proa/internal/kinds/storage"
	"proa.dev/proa/internal/store"
)

const name, account = "persistentvolume-attach-detach", "attachdetach-controller"

// managed is the annotation by which a node says that it doesn't attach volumes itself.
const managed = "volumes.kubernetes.io/controller-managed-attach-detach"

// NewAttacher returns the controller that attaches. It plans for a volume at a time, so that two
// nodes can't both be given one that only one may have.
func NewAttacher() control.Controller { return control.For(name, planAttach).As(account) }

func planAttach(v *control.View, pv *corev1.PersistentVolume) (actions []control.Action) {
	pods := usersOf(v, pv)
	if len(pods) == 0 {
		return nil
	}
	var nodes []string
	for _, a := range store.Find[*storagev1.VolumeAttachment](v, "", store.Indexed(storagekinds.ByVolume, pv.Name)) {
		nodes = append(nodes, a.Spec.NodeName)
	}
	for _, pod := range pods {
		node := store.Get[*corev1.Node](v, "", pod.Spec.NodeName)
		if node == nil || !metav1.HasAnnotation(node.ObjectMeta, managed) {
			continue
		}
		switch a := store.Get[*storagev1.VolumeAttachment](v, "", attachmentName(pv, node.Name)); {
		case a != nil && a.Status.AttachError != nil:
			actions = append(actions, control.Warning(pod, "FailedAttachVolume", "AttachVolume.Attach failed for volume %q : %s", pv.Name, a.Status.AttachError.Message))
		case a != nil || slices.Contains(nodes, node.Name):
		case len(nodes) > 0 && !isShared(pv):
			actions = append(actions, control.Warning(pod, "FailedAttachVolume",
				"Multi-Attach error for volume %q Volume is already exclusively attached to one node and can't be attached to another", pv.Name))
		default:
			nodes = append(nodes, node.Name)
			actions = append(actions, control.Create(&storagev1.VolumeAttachment{
				ObjectMeta: metav1.ObjectMeta{Name: attachmentName(pv, node.Name)},
				Spec: storagev1.VolumeAttachmentSpec{
					Attacher: pv.Spec.CSI.Driver, NodeName: node.Name, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &pv.Name},
				},
			}))
		}
	}
	return []control.Action{control.Each(actions...)}
}

// attachmentName is the name under which a kubelet looks for the attachment.
func attachmentName(pv *corev1.PersistentVolume, node string) string {
	return fmt.Sprintf("csi-%x", sha256.Sum256([]byte(pv.Spec.CSI.VolumeHandle+pv.Spec.CSI.Driver+node)))
}

const uniquePrefix = "kubernetes.io/csi/"

// uniqueName is what a node's status calls a volume. It is "" for one that is not a CSI driver's.
func uniqueName(pv *corev1.PersistentVolume) corev1.UniqueVolumeName {
	if pv == nil || pv.Spec.CSI == nil {
		return ""
	}
	return corev1.UniqueVolumeName(uniquePrefix + pv.Spec.CSI.Driver + "^" + pv.Spec.CSI.VolumeHandle)
}

func isShared(pv *corev1.PersistentVolume) bool {
	return slices.Contains(pv.Spec.AccessModes, corev1.ReadWriteMany) || slices.Contains(pv.Spec.AccessModes, corev1.ReadOnlyMany)
}

// usersOf returns the pods that need a volume attached to their nodes, the oldest first.
func usersOf(v *control.View, pv *corev1.PersistentVolume) []*corev1.Pod {
	ref := pv.Spec.ClaimRef
	if pv.Spec.CSI == nil || ref == nil {
		return nil
	}
	if driver := store.Get[*storagev1.CSIDriver](v, "", pv.Spec.CSI.Driver); driver != nil && !ptr.Deref(driver.Spec.AttachRequired, true) {
		return nil
	}
	claim := store.Get[*corev1.PersistentVolumeClaim](v, ref.Namespace, ref.Name)
	if claim == nil || claim.UID != ref.UID || claim.Spec.VolumeName != pv.Name || claim.Status.Phase != corev1.ClaimBound {
		return nil
	}
	pods := workload.Filter(store.Find[*corev1.Pod](v, claim.Namespace, store.Indexed(core.PodsByClaim, claim.Name)), func(pod *corev1.Pod) bool {
		return pod.Spec.NodeName != "" && !workload.Finished(pod)
	})
	slices.SortStableFunc(pods, workload.OldestFirst)
	return pods
}

// volumeOf returns the volume of an attachment that this controller made, or nil.
func volumeOf(v *control.View, a *storagev1.VolumeAttachment) *corev1.PersistentVolume {
	pv := store.Get[*corev1.PersistentVolume](v, "", ptr.Deref(a.Spec.Source.PersistentVolumeName, ""))
	if uniqueName(pv) == "" || a.Name != attachmentName(pv, a.Spec.NodeName) {
		return nil
	}
	return pv
}

// usersOn returns the pods on a node that use a volume's storage, through whichever PersistentVolume names it.
func usersOn(v *control.View, node string, pv *corev1.PersistentVolume) []*corev1.Pod {
	return workload.Filter(store.Find[*corev1.Pod](v, "", store.Indexed(core.PodsByNode, node)), func(pod *corev1.Pod) bool {
		return !workload.Finished(pod) && slices.ContainsFunc(core.ClaimNames(pod), func(name string) bool {
			claim := store.Get[*corev1.PersistentVolumeClaim](v, pod.Namespace, name)
			return claim != nil && uniqueName(storage.VolumeOf(v, claim)) == uniqueName(pv)
		})
	})
}
