package core

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

type volume = corev1.PersistentVolume

// PersistentVolumes are pieces of storage that outlive pods. Each is bound to at most one claim.
var PersistentVolumes = registry.Define(registry.Kind[*volume]{
	Names: clusterWide("persistentvolumes", "pv"),
	Default: func(v *volume) {
		podspec.DefaultPersistentVolumeSpec(&v.Spec)
		podspec.Fill(&v.Spec.PersistentVolumeReclaimPolicy, corev1.PersistentVolumeReclaimRetain)
		podspec.FillPointer(&v.Spec.VolumeMode, corev1.PersistentVolumeFilesystem)
		podspec.Fill(&v.Status.Phase, corev1.VolumePending)
	},
	Prepare: infallible(func(v, old *volume) {
		if old == nil {
			v.Status = corev1.PersistentVolumeStatus{Phase: corev1.VolumePending, LastPhaseTransitionTime: new(now())}
		}
	}),
	Validate: validateVolume,
	Deletion: registry.Deletion[*volume]{ReturnsObject: true},
	Status:   registry.Status(func(v *volume) *corev1.PersistentVolumeStatus { return &v.Status }, nil).Preparing(datePhase),
	Indexes: map[string]func(*volume) []string{
		VolumesByClass: func(v *volume) []string { return []string{VolumeClass(v)} },
		VolumesByClaim: func(v *volume) []string { return []string{claimOf(v)} },
	},
	Columns: []registry.Column[*volume]{
		{Name: "Capacity", Value: func(v *volume) any { return v.Spec.Capacity.Storage().String() }},
		{Name: "Access Modes", Value: func(v *volume) any { return accessModesCell(v.Spec.AccessModes) }},
		{Name: "Reclaim Policy", Value: func(v *volume) any { return string(v.Spec.PersistentVolumeReclaimPolicy) }},
		{Name: "Status", Value: func(v *volume) any { return phaseCell(v, string(v.Status.Phase)) }},
		{Name: "Claim", Value: func(v *volume) any { return claimOf(v) }},
		{Name: "StorageClass", Value: func(v *volume) any { return VolumeClass(v) }},
		{Name: "VolumeAttributesClass", Value: func(v *volume) any { return ptr.Deref(v.Spec.VolumeAttributesClassName, unset) }},
		{Name: "Reason", Value: func(v *volume) any { return v.Status.Reason }},
		{Name: "Age"},
		{Name: "VolumeMode", Wide: true, Value: func(v *volume) any { return string(ptr.Deref(v.Spec.VolumeMode, unset)) }},
	},
})

func claimOf(v *volume) string {
	if claim := v.Spec.ClaimRef; claim != nil {
		return claim.Namespace + "/" + claim.Name
	}
	return ""
}

// VolumeClass returns the name of a volume's storage class. The annotation is older than the field, and wins.
func VolumeClass(v *corev1.PersistentVolume) string { return storageClass(v, v.Spec.StorageClassName) }

func storageClass(obj metav1.Object, field string) string {
	if class, set := obj.GetAnnotations()[corev1.BetaStorageClassAnnotation]; set {
		return class
	}
	return field
}

func warnOfClassAnnotation(c check.Check, obj metav1.Object) {
	if _, set := obj.GetAnnotations()[corev1.BetaStorageClassAnnotation]; set {
		c.Field("metadata.annotations").Key(corev1.BetaStorageClassAnnotation).Warn("", `deprecated; use "storageClassName" instead`)
	}
}

// datePhase notes when the phase changed, unless the client does.
func datePhase(v, old *volume) {
	since, was := &v.Status.LastPhaseTransitionTime, old.Status.LastPhaseTransitionTime
	if v.Status.Phase == old.Status.Phase {
		podspec.Fill(since, was)
	} else if *since == nil || (*since).Equal(was) {
		*since = new(now())
	}
}

func validateVolume(c check.Check, v, old *volume) {
	spec := &v.Spec
	podspec.ValidatePersistentVolumeSpec(c.Field("spec"), spec, false)
	warnOfClassAnnotation(c, v)
	if s := spec.ISCSI; s != nil && s.InitiatorName != nil {
		podspec.ValidateISCSIInterface(c.Field("spec.iscsi.targetportal"), v.Name, s.TargetPortal)
	}
	if _, set := v.Annotations[corev1.MountOptionAnnotation]; set {
		c.Forbid("metadata.annotations."+corev1.MountOptionAnnotation, !takesMountAnnotation(spec.PersistentVolumeSource), "has no effect on this type of volume; use spec.mountOptions")
	}
	if old == nil {
		return
	}
	source, was := spec.PersistentVolumeSource, &old.Spec
	if source.CSI != nil && was.CSI != nil && was.CSI.ControllerExpandSecretRef == nil { // it may be added, for volumes older than expansion
		source.CSI = new(*source.CSI)
		source.CSI.ControllerExpandSecretRef = nil
	}
	c.Forbid("spec.persistentvolumesource", !equality.Semantic.DeepEqual(source, was.PersistentVolumeSource), "is immutable after creation")
	c.Unchanged("volumeMode", spec.VolumeMode, was.VolumeMode)
	c.Forbid("spec.volumeAttributesClassName", was.VolumeAttributesClassName != nil && spec.VolumeAttributesClassName == nil, "may not be removed")
	if was.NodeAffinity != nil {
		c.Unchanged("nodeAffinity", spec.NodeAffinity, withLabelsRenamed(was.NodeAffinity, spec.NodeAffinity))
	}
}

func takesMountAnnotation(s corev1.PersistentVolumeSource) bool {
	return s.GCEPersistentDisk != nil || s.AWSElasticBlockStore != nil || s.Glusterfs != nil || s.NFS != nil || s.RBD != nil || s.Quobyte != nil ||
		s.CephFS != nil || s.ISCSI != nil || s.Cinder != nil || s.AzureFile != nil || s.AzureDisk != nil || s.VsphereVolume != nil || s.PhotonPersistentDisk != nil
}

// withLabelsRenamed returns old, with each retired label replaced where next has its successor.
func withLabelsRenamed(old, next *corev1.VolumeNodeAffinity) *corev1.VolumeNodeAffinity {
	if next == nil || next.Required == nil {
		return old
	}
	old = old.DeepCopy()
	for i := range min(len(old.Required.NodeSelectorTerms), len(next.Required.NodeSelectorTerms)) {
		was, is := old.Required.NodeSelectorTerms[i].MatchExpressions, next.Required.NodeSelectorTerms[i].MatchExpressions
		for j := range min(len(was), len(is)) {
			if is[j].Key == podspec.SuccessorOfLabel(was[j].Key) {
				was[j].Key = is[j].Key
			}
		}
	}
	return old
}

func phaseCell(obj metav1.Object, phase string) string {
	if obj.GetDeletionTimestamp() != nil {
		return "Terminating"
	}
	return phase
}

func accessModesCell(modes []corev1.PersistentVolumeAccessMode) string {
	var cells []string
	for _, mode := range [...]struct {
		long  corev1.PersistentVolumeAccessMode
		short string
	}{{corev1.ReadWriteOnce, "RWO"}, {corev1.ReadOnlyMany, "ROX"}, {corev1.ReadWriteMany, "RWX"}, {corev1.ReadWriteOncePod, "RWOP"}} {
		if slices.Contains(modes, mode.long) {
			cells = append(cells, mode.short)
		}
	}
	return strings.Join(cells, ",")
}
