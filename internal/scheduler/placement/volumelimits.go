package placement

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/controllers/storage"
	"proa.dev/proa/internal/kinds/core"
	storagekinds "proa.dev/proa/internal/kinds/storage"
	"proa.dev/proa/internal/store"
)

// A csiVolume takes one of the attachments that its driver can make to a node.
type csiVolume struct{ driver, handle string }

// tooManyVolumes also refuses a node that lacks a driver, if the driver asks for that.
func tooManyVolumes(a *attempt, n *node) string {
	if a.volumes == nil {
		return ""
	}
	objects := a.cluster.objects
	wanted := csiVolumesOf(objects, a.pod)
	var inUse sets.Set[csiVolume]
	for _, volume := range wanted {
		driver := driverOn(objects, n, volume.driver)
		if driver == nil {
			if d := store.Get[*storagev1.CSIDriver](objects, "", volume.driver); d != nil && ptr.Deref(d.Spec.PreventPodSchedulingIfMissing, false) {
				return volume.driver + " CSI driver is not installed on the node"
			}
			continue
		}
		if driver.Allocatable == nil || driver.Allocatable.Count == nil {
			continue
		}
		if inUse == nil {
			inUse = a.csiVolumesOn(n)
		}
		if !inUse.Has(volume) && countOf(inUse.Insert(volume), volume.driver) > *driver.Allocatable.Count {
			return "node(s) exceed max volume count"
		}
	}
	return ""
}

func countOf(volumes sets.Set[csiVolume], driver string) (count int32) {
	for volume := range volumes {
		if volume.driver == driver {
			count++
		}
	}
	return count
}

func driverOn(objects store.Reader, n *node, name string) *storagev1.CSINodeDriver {
	if csiNode := store.Get[*storagev1.CSINode](objects, "", n.name); csiNode != nil {
		if i := slices.IndexFunc(csiNode.Spec.Drivers, func(d storagev1.CSINodeDriver) bool { return d.Name == name }); i >= 0 {
			return &csiNode.Spec.Drivers[i]
		}
	}
	return nil
}

// csiVolumesOf counts a claim that has no volume yet as the one that it will get.
func csiVolumesOf(objects store.Reader, obj *corev1.Pod) (volumes []csiVolume) {
	for _, name := range core.ClaimNames(obj) {
		claim := store.Get[*corev1.PersistentVolumeClaim](objects, obj.Namespace, name)
		if claim == nil {
			continue
		}
		if volume := storage.VolumeOf(objects, claim); volume != nil {
			volumes = appendCSI(volumes, volume)
		} else if class := storage.ClassOf(objects, claim); class != nil {
			volumes = append(volumes, csiVolume{class.Provisioner, "for " + string(claim.UID)})
		}
	}
	return volumes
}

func appendCSI(volumes []csiVolume, volume *corev1.PersistentVolume) []csiVolume {
	if volume == nil || volume.Spec.CSI == nil {
		return volumes
	}
	return append(volumes, csiVolume{volume.Spec.CSI.Driver, volume.Spec.CSI.VolumeHandle})
}

// csiVolumesOn includes the volumes that are still attached after their pods have gone. Those of pods
// that preemption supposes gone are left out, or evicting them would never seem to help.
func (a *attempt) csiVolumesOn(n *node) sets.Set[csiVolume] {
	objects, inUse := a.cluster.objects, sets.New[csiVolume]()
	for _, attachment := range store.Find[*storagev1.VolumeAttachment](objects, "", store.Indexed(storagekinds.ByNode, n.name)) {
		inUse.Insert(appendCSI(nil, store.Get[*corev1.PersistentVolume](objects, "", ptr.Deref(attachment.Spec.Source.PersistentVolumeName, "")))...)
	}
	if actual := a.cluster.byName[n.name]; actual != n {
		for _, p := range actual.pods {
			inUse.Delete(csiVolumesOf(objects, p.Pod)...)
		}
	}
	for _, p := range n.pods {
		inUse.Insert(csiVolumesOf(objects, p.Pod)...)
	}
	return inUse
}
