package localvolume

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/store"
)

// An annotation on a Node, of reclaimPrefix and a volume's name, asks it to delete that folder. It answers in the value.
const reclaimPrefix, asked, done = "reclaim.proa.dev/", "asked", "done"

// NewReclaimer returns the controller that has a released volume's folder deleted, and then deletes the volume.
func NewReclaimer() control.Controller { return control.For(name, planVolume).As(account) }

func planVolume(v *control.View, pv *corev1.PersistentVolume) []control.Action {
	if !slices.Contains(pv.Finalizers, finalizer) {
		return nil
	}
	deleted := pv.DeletionTimestamp != nil
	letGo := []control.Action{control.Update(pv, func(pv *corev1.PersistentVolume) {
		pv.Finalizers = slices.DeleteFunc(pv.Finalizers, func(f string) bool { return f == finalizer })
	})}
	if !isDoomed(pv) {
		if deleted && pv.Status.Phase != corev1.VolumeBound {
			return letGo
		}
		return nil
	}
	node := store.Get[*corev1.Node](v, "", pv.Annotations[volumehelper.AnnSelectedNode])
	switch {
	case deleted && (node == nil || node.Annotations[reclaimPrefix+pv.Name] == done):
		return letGo
	case node == nil:
		return []control.Action{control.Warning(pv, "VolumeFailedDelete", "Its node is gone. If that won't return, delete the volume")}
	case node.Annotations[reclaimPrefix+pv.Name] == done:
		return []control.Action{control.Delete(pv)}
	}
	return []control.Action{control.Update(node, func(node *corev1.Node) { metav1.SetMetaDataAnnotation(&node.ObjectMeta, reclaimPrefix+pv.Name, asked) })}
}

func isDoomed(pv *corev1.PersistentVolume) bool {
	return pv != nil && pv.Status.Phase == corev1.VolumeReleased && pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete &&
		pv.Spec.ClaimRef != nil && pv.Spec.ClaimRef.UID != ""
}

// NewWithdrawer returns the controller that takes back a request once its volume is gone, or is to be kept after all.
func NewWithdrawer() control.Controller { return control.For(name, planNode).As(account) }

func planNode(v *control.View, node *corev1.Node) []control.Action {
	isMoot := func(key, _ string) bool {
		volume, isRequest := strings.CutPrefix(key, reclaimPrefix)
		return isRequest && !isDoomed(store.Get[*corev1.PersistentVolume](v, "", volume))
	}
	for key := range node.Annotations {
		if isMoot(key, "") {
			return []control.Action{control.Update(node, func(node *corev1.Node) { maps.DeleteFunc(node.Annotations, isMoot) })}
		}
	}
	return nil
}
