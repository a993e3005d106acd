package placement

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/storage/ephemeral"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"proa.dev/proa/internal/controllers/storage"
	"proa.dev/proa/internal/kinds/core"
	"proa.dev/proa/internal/store"
)

// volumes are the storage that one pod needs.
type volumes struct {
	claims  []*corev1.PersistentVolumeClaim
	bound   []*corev1.PersistentVolume
	unbound []unboundClaim // the smallest first, so that each gets the smallest volume that will do
	disks   []disk
}

// volumesOf returns nil if the pod's volumes are all of sorts that any node can supply.
func (c *Cluster) volumesOf(obj *corev1.Pod) (*volumes, error) {
	v := volumes{disks: disksOf(obj)}
	for i := range obj.Spec.Volumes {
		claim, err := claimOf(c.objects, obj, &obj.Spec.Volumes[i])
		if err == nil && claim != nil && !slices.Contains(v.claims, claim) {
			err = c.addClaim(&v, claim)
		}
		if err != nil {
			return nil, err
		}
	}
	if len(v.claims)+len(v.disks) == 0 {
		return nil, nil
	}
	slices.SortStableFunc(v.unbound, func(a, b unboundClaim) int { return a.size().Cmp(*b.size()) })
	return new(v), nil
}

func claimOf(objects store.Reader, obj *corev1.Pod, volume *corev1.Volume) (*corev1.PersistentVolumeClaim, error) {
	switch {
	case volume.PersistentVolumeClaim != nil:
		name := volume.PersistentVolumeClaim.ClaimName
		if claim := store.Get[*corev1.PersistentVolumeClaim](objects, obj.Namespace, name); claim != nil {
			return claim, nil
		}
		return nil, fmt.Errorf("persistentvolumeclaim %q not found", name)
	case volume.Ephemeral != nil:
		name := ephemeral.VolumeClaimName(obj, volume)
		if claim := store.Get[*corev1.PersistentVolumeClaim](objects, obj.Namespace, name); claim != nil {
			return claim, ephemeral.VolumeIsForPod(obj, claim)
		}
		return nil, fmt.Errorf("waiting for ephemeral volume controller to create the persistentvolumeclaim %q", name)
	}
	return nil, nil
}

func (c *Cluster) addClaim(v *volumes, claim *corev1.PersistentVolumeClaim) error {
	v.claims = append(v.claims, claim)
	volume := storage.VolumeOf(c.objects, claim)
	class := storage.ClassOf(c.objects, claim)
	switch {
	case claim.DeletionTimestamp != nil:
		return fmt.Errorf("persistentvolumeclaim %q is being deleted", claim.Name)
	case claim.Status.Phase == corev1.ClaimLost || storage.IsBound(claim) && volume == nil:
		return fmt.Errorf("persistentvolumeclaim %q bound to non-existent persistentvolume %q", claim.Name, claim.Spec.VolumeName)
	case storage.IsBound(claim):
		v.bound = append(v.bound, volume)
		return nil
	case claim.Spec.VolumeName != "" || !storage.WaitsForConsumer(class):
		return errors.New("pod has unbound immediate PersistentVolumeClaims")
	}
	unbound, err := c.optionsFor(claim, class)
	v.unbound = append(v.unbound, unbound)
	return err
}

func volumesElsewhere(a *attempt, n *node) string {
	if a.volumes == nil {
		return ""
	}
	for _, volume := range a.volumes.bound {
		if volumehelper.CheckNodeAffinity(volume, n.Labels) != nil {
			return "node(s) didn't match PersistentVolume's node affinity"
		}
		if inOtherZone(volume, n) {
			return "node(s) had no available volume zone"
		}
	}
	return ""
}

// inOtherZone reads the labels that volumes had before node affinity. A node with no such label is in every zone.
func inOtherZone(volume *corev1.PersistentVolume, n *node) bool {
	zoned, other := false, false
	for _, names := range [][]string{
		{corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone},
		{corev1.LabelTopologyRegion, corev1.LabelFailureDomainBetaRegion},
	} {
		here := cmp.Or(n.Labels[names[0]], n.Labels[names[1]])
		zoned = zoned || here != ""
		for _, name := range names {
			if zones := volume.Labels[name]; zones != "" && !slices.Contains(strings.Split(zones, "__"), here) {
				other = true
			}
		}
	}
	return zoned && other
}

func claimInUse(a *attempt, n *node) string {
	if a.volumes == nil {
		return ""
	}
	for _, claim := range a.volumes.claims {
		if !slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteOncePod) {
			continue
		}
		// n may be a sketch, so it has the last word on its own pods.
		users := a.cluster.claimUsers[types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}]
		if slices.ContainsFunc(users, func(p *pod) bool { return p.node.name != n.name }) ||
			slices.ContainsFunc(n.pods, func(p *pod) bool {
				return p.namespace == claim.Namespace && slices.Contains(core.ClaimNames(p.Pod), claim.Name)
			}) {
			return "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod"
		}
	}
	return ""
}

// A disk is a block device that a pod names directly. Pods on one node can share it only to read.
type disk struct {
	id       string
	readOnly bool
}

func disksOf(obj *corev1.Pod) (disks []disk) {
	for i := range obj.Spec.Volumes {
		switch v := &obj.Spec.Volumes[i]; {
		case v.ISCSI != nil:
			disks = append(disks, disk{"iscsi " + v.ISCSI.IQN, v.ISCSI.ReadOnly})
		case v.GCEPersistentDisk != nil:
			disks = append(disks, disk{"gce " + v.GCEPersistentDisk.PDName, v.GCEPersistentDisk.ReadOnly})
		case v.AWSElasticBlockStore != nil:
			disks = append(disks, disk{"ebs " + v.AWSElasticBlockStore.VolumeID, false})
		case v.RBD != nil:
			for _, monitor := range v.RBD.CephMonitors {
				disks = append(disks, disk{fmt.Sprintln("rbd", monitor, v.RBD.RBDPool, v.RBD.RBDImage), v.RBD.ReadOnly})
			}
		}
	}
	return disks
}

func diskInUse(a *attempt, n *node) string {
	if a.volumes == nil || len(a.volumes.disks) == 0 {
		return ""
	}
	for _, p := range n.pods {
		for _, theirs := range disksOf(p.Pod) {
			if slices.ContainsFunc(a.volumes.disks, func(d disk) bool { return d.id == theirs.id && (!d.readOnly || !theirs.readOnly) }) {
				return "node(s) had no available disk"
			}
		}
	}
	return ""
}
