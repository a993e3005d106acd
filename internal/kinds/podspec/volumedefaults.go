package podspec

import (
	corev1 "k8s.io/api/core/v1"
)

func defaultVolume(v *corev1.VolumeSource) {
	if *v == (corev1.VolumeSource{}) {
		v.EmptyDir = &corev1.EmptyDirVolumeSource{}
	}
	if s := v.Secret; s != nil {
		FillPointer(&s.DefaultMode, corev1.SecretVolumeSourceDefaultMode)
	}
	if s := v.ConfigMap; s != nil {
		FillPointer(&s.DefaultMode, corev1.ConfigMapVolumeSourceDefaultMode)
	}
	if s := v.DownwardAPI; s != nil {
		FillPointer(&s.DefaultMode, corev1.DownwardAPIVolumeSourceDefaultMode)
		defaultDownwardFiles(s.Items)
	}
	if s := v.Projected; s != nil {
		defaultProjected(s)
	}
	if s := v.Ephemeral; s != nil && s.VolumeClaimTemplate != nil {
		DefaultClaimSpec(&s.VolumeClaimTemplate.Spec)
	}
	if s := v.Image; s != nil {
		defaultPullPolicy(&s.PullPolicy, s.Reference)
	}
	if s := v.ISCSI; s != nil {
		Fill(&s.ISCSIInterface, "default")
	}
	if s := v.RBD; s != nil {
		defaultRBD(&s.RBDPool, &s.RadosUser, &s.Keyring)
	}
	if s := v.ScaleIO; s != nil {
		defaultScaleIO(&s.StorageMode, &s.FSType)
	}
	defaultHostPath(v.HostPath)
	defaultAzureDisk(v.AzureDisk)
}

func defaultProjected(projected *corev1.ProjectedVolumeSource) {
	FillPointer(&projected.DefaultMode, corev1.ProjectedVolumeSourceDefaultMode)
	for _, source := range projected.Sources {
		if source.DownwardAPI != nil {
			defaultDownwardFiles(source.DownwardAPI.Items)
		}
		if source.ServiceAccountToken != nil {
			FillPointer(&source.ServiceAccountToken.ExpirationSeconds, 3600)
		}
	}
}

func defaultDownwardFiles(files []corev1.DownwardAPIVolumeFile) {
	for _, file := range files {
		defaultFieldRef(file.FieldRef)
	}
}

// DefaultClaimSpec fills in what a client left out of a PersistentVolumeClaim's spec.
func DefaultClaimSpec(spec *corev1.PersistentVolumeClaimSpec) {
	FillPointer(&spec.VolumeMode, corev1.PersistentVolumeFilesystem)
	RoundUp(spec.Resources.Limits, spec.Resources.Requests)
}

// DefaultPersistentVolumeSpec fills in the defaults of a PersistentVolume's source and capacity,
// which also apply where a VolumeAttachment holds the spec inline.
func DefaultPersistentVolumeSpec(spec *corev1.PersistentVolumeSpec) {
	RoundUp(spec.Capacity)
	if s := spec.ISCSI; s != nil {
		Fill(&s.ISCSIInterface, "default")
	}
	if s := spec.RBD; s != nil {
		defaultRBD(&s.RBDPool, &s.RadosUser, &s.Keyring)
	}
	if s := spec.ScaleIO; s != nil {
		defaultScaleIO(&s.StorageMode, &s.FSType)
	}
	defaultHostPath(spec.HostPath)
	defaultAzureDisk(spec.AzureDisk)
}

func defaultRBD(pool, user, keyring *string) {
	Fill(pool, "rbd")
	Fill(user, "admin")
	Fill(keyring, "/etc/ceph/keyring")
}

func defaultScaleIO(mode, fsType *string) {
	Fill(mode, "ThinProvisioned")
	Fill(fsType, "xfs")
}

func defaultHostPath(s *corev1.HostPathVolumeSource) {
	if s != nil {
		FillPointer(&s.Type, corev1.HostPathUnset)
	}
}

func defaultAzureDisk(s *corev1.AzureDiskVolumeSource) {
	if s != nil {
		FillPointer(&s.CachingMode, corev1.AzureDataDiskCachingReadWrite)
		FillPointer(&s.Kind, corev1.AzureSharedBlobDisk)
		FillPointer(&s.FSType, "ext4")
		FillPointer(&s.ReadOnly, false)
	}
}
