// Package persistentvolume binds claims to volumes, and releases volumes whose claims are gone.
//
// A binding is two pointers, in two objects that can't be written together. The volume's is always
// written first, so whatever state a crash or a race leaves can be read from the two, and finished or undone.
package persistentvolume

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/admission"
	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/storage"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/kinds/core"
	"proa.dev/proa/internal/store"
)

type (
	claim  = corev1.PersistentVolumeClaim
	volume = corev1.PersistentVolume
)

const name, account = "persistentvolume-binder", "persistent-volume-binder"

// NewClaims returns the controller that finds each claim a volume.
func NewClaims() control.Controller { return control.For(name, planClaim).As(account) }

func planClaim(v *control.View, c *claim) []control.Action {
	pv, wasBound := storage.VolumeOf(v, c), metav1.HasAnnotation(c.ObjectMeta, volumehelper.AnnBindCompleted)
	switch {
	case wasBound && pv == nil:
		return lose(c, "ClaimLost", "Bound claim has lost its PersistentVolume. Data on the volume is lost!")
	case wasBound && pv.Spec.ClaimRef != nil && !volumehelper.IsVolumeBoundToClaim(pv, c):
		return lose(c, "ClaimMisbound", "Two claims are bound to the same volume, this one is bound incorrectly")
	case wasBound:
		return bind(c, pv)
	case c.Spec.VolumeName == "":
		return findVolume(v, c)
	case pv == nil:
		return nil
	case volumehelper.IsVolumeBoundToClaim(pv, c):
		return bind(c, pv)
	case pv.Spec.ClaimRef != nil:
		return []control.Action{control.Warning(c, "FailedBinding", "volume %q already bound to a different claim.", pv.Name)}
	case mismatch(c, pv) != "":
		return []control.Action{control.Warning(c, "VolumeMismatch", "Cannot bind to requested volume %q: %s", pv.Name, mismatch(c, pv))}
	}
	return bind(c, pv)
}

func lose(c *claim, reason, message string) []control.Action {
	if c.Status.Phase == corev1.ClaimLost {
		return nil
	}
	return []control.Action{
		control.UpdateStatus(c, func(c *claim) { c.Status.Phase, c.Status.AccessModes, c.Status.Capacity = corev1.ClaimLost, nil, nil }),
		control.Warning(c, reason, "%s", message),
	}
}

// mismatch says why a claim can't have the volume that it names.
func mismatch(c *claim, pv *volume) string {
	switch {
	case pv.DeletionTimestamp != nil:
		return "the volume is marked for deletion"
	case pv.Spec.Capacity.Storage().Cmp(*c.Spec.Resources.Requests.Storage()) < 0:
		return "requested PV is too small"
	case core.VolumeClass(pv) != volumehelper.GetPersistentVolumeClaimClass(c):
		return "storageClassName does not match"
	case ptr.Deref(pv.Spec.VolumeAttributesClassName, "") != ptr.Deref(c.Spec.VolumeAttributesClassName, ""):
		return "volumeAttributesClassName does not match"
	case volumehelper.CheckVolumeModeMismatches(&c.Spec, &pv.Spec):
		return "incompatible volumeMode"
	case !volumehelper.CheckAccessModes(c, pv):
		return "incompatible accessMode"
	}
	return ""
}

// preResizeCapacity is the size of a volume's file system, if the volume was grown while nothing had it mounted.
const preResizeCapacity = "volume.alpha.kubernetes.io/pre-resize-capacity"

// bind makes the writes that are still missing. The claim's status waits for the volume's, since
// whoever sees a bound claim expects a bound volume.
func bind(c *claim, pv *volume) []control.Action {
	if ref := pv.Spec.ClaimRef; ref == nil || ref.UID != c.UID || !storage.IsBound(c) {
		return []control.Action{
			control.Update(pv, func(pv *volume) { storage.SetAside(pv, c) }),
			control.Update(c, func(c *claim) {
				if c.Spec.VolumeName == "" {
					metav1.SetMetaDataAnnotation(&c.ObjectMeta, volumehelper.AnnBoundByController, "yes")
				}
				c.Spec.VolumeName = pv.Name
				metav1.SetMetaDataAnnotation(&c.ObjectMeta, volumehelper.AnnBindCompleted, "yes")
			}),
		}
	}
	if pv.Status.Phase != corev1.VolumeBound {
		return nil
	}
	return []control.Action{control.UpdateStatus(c, func(c *claim) {
		if c.Status.Phase != corev1.ClaimBound { // from then on, these are the resizer's to report
			c.Status.Capacity, c.Status.CurrentVolumeAttributesClassName = pv.Spec.Capacity.DeepCopy(), pv.Spec.VolumeAttributesClassName
			if size, err := resource.ParseQuantity(pv.Annotations[preResizeCapacity]); err == nil && c.Status.Capacity != nil {
				c.Status.Capacity[corev1.ResourceStorage] = size
			}
		}
		c.Status.Phase, c.Status.AccessModes = corev1.ClaimBound, pv.Spec.AccessModes
	})}
}

func findVolume(v *control.View, c *claim) []control.Action {
	if c.DeletionTimestamp != nil {
		return nil // binding would only use up a volume
	}
	class := storage.ClassOf(v, c)
	pv := bestOf(v, c, c.Namespace+"/"+c.Name)
	if pv == nil && !storage.WaitsForConsumer(class) {
		if pv = bestOf(v, c, ""); pv != nil && isTooNew(v, pv, c) {
			return nil
		}
	}
	if pv != nil {
		return bind(c, pv)
	}
	if !volumehelper.PersistentVolumeClaimHasClass(c) { // it is older than the default class
		if name := admission.DefaultStorageClass(v); name != nil {
			return []control.Action{control.Update(c, func(c *claim) { c.Spec.StorageClassName = name })}
		}
	}
	return provision(c, class)
}

// firstRefusal is how long a new volume is kept from the claims that were already waiting.
const firstRefusal = 3 * time.Second

// isTooNew lets a manifest that holds a volume and then its claim bind the two to each other, though
// someone else's claim would fit. On stock that works because waiting claims are seldom looked at again.
func isTooNew(v *control.View, pv *volume, c *claim) bool {
	order, _ := resourceversion.CompareResourceVersion(c.ResourceVersion, pv.ResourceVersion)
	return order < 0 && !v.Reached(pv.CreationTimestamp.Add(firstRefusal))
}

// bestOf returns the volume that wastes least, of those that point at one claim or at none: that with
// the fewest access modes, and then the smallest.
func bestOf(v *control.View, c *claim, pointingAt string) *volume {
	volumes := workload.Filter(store.Find[*volume](v, "", store.Indexed(core.VolumesByClaim, pointingAt)), func(pv *volume) bool {
		match, _ := volumehelper.FindMatchingVolume(c, []*volume{pv}, nil, nil, false, true)
		return match != nil && volumehelper.CheckAccessModes(c, pv)
	})
	if len(volumes) == 0 {
		return nil
	}
	return slices.MinFunc(volumes, func(a, b *volume) int {
		return cmp.Or(cmp.Compare(len(a.Spec.AccessModes), len(b.Spec.AccessModes)), a.Spec.Capacity.Storage().Cmp(*b.Spec.Capacity.Storage()))
	})
}

// provision hands a claim to its class's provisioner, which creates a volume that points at it.
func provision(c *claim, class *storagev1.StorageClass) []control.Action {
	switch name := volumehelper.GetPersistentVolumeClaimClass(c); {
	case name == "":
		return []control.Action{control.Normal(c, "FailedBinding", "no persistent volumes available for this claim and no storage class is set")}
	case class == nil:
		return []control.Action{control.Warning(c, "ProvisioningFailed", "storageclass.storage.k8s.io %q not found", name)}
	case storage.WaitsForConsumer(class) && !volumehelper.IsDelayBindingProvisioning(c):
		return []control.Action{control.Normal(c, "WaitForFirstConsumer", "waiting for first consumer to be created before binding")}
	case isBuiltIn(class.Provisioner):
		return []control.Action{control.Warning(c, "ProvisioningFailed",
			"no volume plugin matched name: %s; create the volume yourself, or use a class whose provisioner is a CSI driver", class.Provisioner)}
	}
	return []control.Action{
		control.Update(c, func(c *claim) {
			metav1.SetMetaDataAnnotation(&c.ObjectMeta, volumehelper.AnnStorageProvisioner, class.Provisioner)
			metav1.SetMetaDataAnnotation(&c.ObjectMeta, volumehelper.AnnBetaStorageProvisioner, class.Provisioner)
		}),
		control.Normal(c, "ExternalProvisioning", "Waiting for the provisioner %q to create a volume. If none comes, check that it is running.", class.Provisioner),
	}
}

// isBuiltIn reports whether a provisioner's name is of the sort that no external program answers to.
func isBuiltIn(provisioner string) bool { return strings.HasPrefix(provisioner, "kubernetes.io/") }
