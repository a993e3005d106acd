package placement

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/storage"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/kinds/core"
	"proa.dev/proa/internal/store"
)

// An unboundClaim waits for its first consumer, so that its volume is where the pod can run.
type unboundClaim struct {
	*corev1.PersistentVolumeClaim
	class      *storagev1.StorageClass
	candidates []*corev1.PersistentVolume
	metered    bool // its driver reports how much space it has
	pools      []pool
}

// A pool is space that a driver reports, and that is enough for the claim.
type pool struct {
	nodes labels.Selector
	size  *resource.Quantity
}

func (u unboundClaim) size() *resource.Quantity { return u.Spec.Resources.Requests.Storage() }

// A volumeChoice is how a claim gets its volume: this one, or if nil a new one.
type volumeChoice struct {
	claim  *corev1.PersistentVolumeClaim
	volume *corev1.PersistentVolume
	spare  int64 // of a new volume's pool, the share that is left, out of maxScore
}

func (c *Cluster) optionsFor(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) (u unboundClaim, err error) {
	u = unboundClaim{PersistentVolumeClaim: claim, class: class}
	taken := map[string]bool{}
	for _, p := range c.promised {
		for _, choice := range p.volumes {
			if choice.claim.UID == claim.UID {
				return u, errPromised
			} else if choice.volume != nil {
				taken[choice.volume.Name] = true
			}
		}
	}
	u.candidates = workload.Filter(store.Find[*corev1.PersistentVolume](c.objects, "", store.Indexed(core.VolumesByClass, class.Name)),
		func(v *corev1.PersistentVolume) bool {
			return !taken[v.Name] && (v.Spec.ClaimRef == nil || volumehelper.IsVolumeBoundToClaim(v, claim))
		})
	if driver := store.Get[*storagev1.CSIDriver](c.objects, "", class.Provisioner); driver != nil && ptr.Deref(driver.Spec.StorageCapacity, false) {
		u.metered = true
		for _, space := range store.List[*storagev1.CSIStorageCapacity](c.objects, "") {
			if limit := cmp.Or(space.MaximumVolumeSize, space.Capacity); space.StorageClassName == class.Name && limit != nil && u.size().Cmp(limit.DeepCopy()) <= 0 {
				u.pools = append(u.pools, pool{workload.Selector(space.NodeTopology), cmp.Or(space.Capacity, limit)})
			}
		}
	}
	return u, nil
}

// chooseVolumes finds each unbound claim a volume that the node can reach, or else says why it can't.
func (a *attempt) chooseVolumes(n *node) (choices []volumeChoice, reason string) {
	if a.volumes == nil {
		return nil, ""
	}
	const noneToBind = "node(s) didn't find available persistent volumes to bind"
	chosen := map[string]*corev1.PersistentVolume{}
	for _, u := range a.volumes.unbound {
		selected, provisioning := u.Annotations[volumehelper.AnnSelectedNode]
		if !provisioning {
			if volume, _ := volumehelper.FindMatchingVolume(u.PersistentVolumeClaim, u.candidates, n.Node, chosen, true, true); volume != nil {
				chosen[volume.Name], choices = volume, append(choices, volumeChoice{claim: u.PersistentVolumeClaim, volume: volume})
				continue
			}
		}
		if provisioning && selected != n.name || !provisions(u.class, n) || u.isSpokenFor() {
			return nil, noneToBind
		}
		spare, fits := u.spaceOn(n)
		if !fits {
			return nil, "node(s) did not have enough free storage"
		}
		choices = append(choices, volumeChoice{claim: u.PersistentVolumeClaim, spare: spare})
	}
	return choices, ""
}

// isSpokenFor reports whether a volume has been set aside for the claim, which will then get no other.
func (u unboundClaim) isSpokenFor() bool {
	return !volumehelper.IsDelayBindingProvisioning(u.PersistentVolumeClaim) &&
		slices.ContainsFunc(u.candidates, func(v *corev1.PersistentVolume) bool { return v.Spec.ClaimRef != nil && v.Spec.ClaimRef.UID == u.UID })
}

func provisions(class *storagev1.StorageClass, n *node) bool {
	if class.Provisioner == volumehelper.NotSupportedProvisioner {
		return false
	}
	outside := func(r corev1.TopologySelectorLabelRequirement) bool {
		value, labelled := n.Labels[r.Key]
		return !labelled || !slices.Contains(r.Values, value)
	}
	return len(class.AllowedTopologies) == 0 || slices.ContainsFunc(class.AllowedTopologies, func(term corev1.TopologySelectorTerm) bool {
		return len(term.MatchLabelExpressions) > 0 && !slices.ContainsFunc(term.MatchLabelExpressions, outside)
	})
}

func (u unboundClaim) spaceOn(n *node) (spare int64, fits bool) {
	for _, p := range u.pools {
		if p.nodes.Matches(labels.Set(n.Labels)) {
			spare, fits = max(spare, maxScore-maxScore*amountOf(*u.size(), 0)/max(amountOf(*p.size, 0), 1)), true
		}
	}
	return spare, fits || !u.metered
}

func noVolumes(a *attempt, n *node) string {
	_, reason := a.chooseVolumes(n)
	return reason
}

// spareStorage prefers the node where new volumes leave the most space, in which they can grow.
func spareStorage(a *attempt, n *node) (sum int64) {
	choices, _ := a.chooseVolumes(n)
	for _, choice := range choices {
		sum += choice.spare
	}
	return sum / int64(max(len(choices), 1))
}

// prepareVolumes starts each binding. The volume controller or a provisioner finishes it.
func (a *attempt) prepareVolumes(p *Placement, n *node) {
	p.volumes, _ = a.chooseVolumes(n)
	for _, choice := range p.volumes {
		if choice.volume != nil {
			p.Prepare = append(p.Prepare, control.Update(choice.volume, func(v *corev1.PersistentVolume) { storage.SetAside(v, choice.claim) }))
			continue
		}
		p.Prepare = append(p.Prepare, control.Update(choice.claim, func(claim *corev1.PersistentVolumeClaim) {
			metav1.SetMetaDataAnnotation(&claim.ObjectMeta, volumehelper.AnnSelectedNode, n.name)
		}))
	}
}

func volumesReady(objects store.Reader, choices []volumeChoice, n *corev1.Node) (bool, error) {
	ready := true
	for _, choice := range choices {
		claim := store.Get[*corev1.PersistentVolumeClaim](objects, choice.claim.Namespace, choice.claim.Name)
		if claim == nil || claim.UID != choice.claim.UID {
			return false, fmt.Errorf("persistentvolumeclaim %q was deleted", choice.claim.Name)
		}
		volume := storage.VolumeOf(objects, claim)
		switch {
		case storage.IsBound(claim) && volume != nil:
			if err := volumehelper.CheckNodeAffinity(volume, n.Labels); err != nil {
				return false, fmt.Errorf("persistentvolume %q can't be reached from node %q: %w", volume.Name, n.Name, err)
			}
			continue
		case choice.volume != nil:
			if volume = store.Get[*corev1.PersistentVolume](objects, "", choice.volume.Name); volume == nil || !volumehelper.IsVolumeBoundToClaim(volume, claim) {
				return false, fmt.Errorf("persistentvolume %q is no longer set aside for persistentvolumeclaim %q", choice.volume.Name, claim.Name)
			}
		case claim.Annotations[volumehelper.AnnSelectedNode] != n.Name: // how a provisioner asks for another node
			return false, fmt.Errorf("provisioning failed for PVC %q", claim.Name)
		}
		ready = false
	}
	return ready, nil
}
