package podspec

import (
	"path"

	corev1 "k8s.io/api/core/v1"

	"proa.dev/proa/internal/registry/check"
)

// ValidatePersistentVolumeSpec checks the spec of a PersistentVolume, for which c stands. inline says
// that a VolumeAttachment holds it, in which case it only describes a CSI volume.
func ValidatePersistentVolumeSpec(c check.Check, spec *corev1.PersistentVolumeSpec, inline bool) {
	validateAccessModes(c, spec.AccessModes)
	validateVolumeMode(c, spec.VolumeMode)
	validatePersistentSource(c, &spec.PersistentVolumeSource)
	if class := spec.VolumeAttributesClassName; class != nil {
		c.Is("volumeAttributesClassName", *class, Subdomain)
		c.Require("csi", spec.CSI != nil)
	}
	if inline {
		validateInlineVolume(c, spec)
		return
	}
	size, sized := spec.Capacity[corev1.ResourceStorage]
	if c.That("capacity", spec.Capacity, sized && len(spec.Capacity) == 1, "must give storage, and nothing else") {
		c.Field("capacity").Key(string(corev1.ResourceStorage)).That("", size.String(), size.Sign() > 0, "must be greater than zero")
	}
	warnOfFractionalBytes(c, "capacity", spec.Capacity)
	c.IfSet("storageClassName", spec.StorageClassName, Subdomain)
	const reclaim = "persistentVolumeReclaimPolicy"
	check.OneOf(c, reclaim, spec.PersistentVolumeReclaimPolicy, corev1.PersistentVolumeReclaimDelete, corev1.PersistentVolumeReclaimRecycle, corev1.PersistentVolumeReclaimRetain)
	if spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRecycle {
		c.Forbid(reclaim, spec.HostPath != nil && path.Clean(spec.HostPath.Path) == "/", "may not be 'Recycle' for a hostPath of '/'")
		c.Warn(reclaim, "Recycle is deprecated; use dynamic provisioning")
	}
	c.Require("nodeAffinity", spec.NodeAffinity != nil || spec.Local == nil)
	if affinity := spec.NodeAffinity; affinity != nil && c.Require("nodeAffinity.required", affinity.Required != nil) {
		ValidateNodeSelector(c.Field("nodeAffinity.required"), affinity.Required)
	}
}

func validateInlineVolume(c check.Check, spec *corev1.PersistentVolumeSpec) {
	const why = "may not be set for an inline volume"
	c.Require("csi", spec.CSI != nil)
	c.Forbid("claimRef", spec.ClaimRef != nil, why)
	c.Forbid("capacity", len(spec.Capacity) > 0, why)
	c.Forbid("nodeAffinity", spec.NodeAffinity != nil, why)
	c.Forbid("storageClassName", spec.StorageClassName != "", why)
	check.OneOf(c, "persistentVolumeReclaimPolicy", spec.PersistentVolumeReclaimPolicy, "", corev1.PersistentVolumeReclaimRetain)
	check.NilOrOneOf(c, "volumeMode", spec.VolumeMode, corev1.PersistentVolumeFilesystem)
}

func validatePersistentSource(c check.Check, v *corev1.PersistentVolumeSource) {
	c.ExactlyOne(check.Has("hostPath", v.HostPath), check.Has("gcePersistentDisk", v.GCEPersistentDisk),
		check.Has("awsElasticBlockStore", v.AWSElasticBlockStore), check.Has("glusterfs", v.Glusterfs), check.Has("flocker", v.Flocker),
		check.Has("nfs", v.NFS), check.Has("rbd", v.RBD), check.Has("quobyte", v.Quobyte), check.Has("cephFS", v.CephFS),
		check.Has("iscsi", v.ISCSI), check.Has("cinder", v.Cinder), check.Has("fc", v.FC), check.Has("flexVolume", v.FlexVolume),
		check.Has("azureFile", v.AzureFile), check.Has("vsphereVolume", v.VsphereVolume), check.Has("photonPersistentDisk", v.PhotonPersistentDisk),
		check.Has("portworxVolume", v.PortworxVolume), check.Has("azureDisk", v.AzureDisk), check.Has("scaleIO", v.ScaleIO),
		check.Has("local", v.Local), check.Has("storageos", v.StorageOS), check.Has("csi", v.CSI))
	check.Optional(c, "hostPath", v.HostPath, validateHostPath)
	check.Optional(c, "persistentDisk", v.GCEPersistentDisk, validateGCEDisk)
	check.Optional(c, "csi", v.CSI, validateCSIVolume)
	validateSharedSources(c, asPodSource(v))
	if s := v.Local; s != nil {
		c.Is("local.path", s.Path, noBacksteps)
	}

	// A PersistentVolume is in no namespace, so its references have to name one.
	if s := v.AzureFile; s != nil && s.SecretNamespace != nil {
		c.Require("azureFile.secretNamespace", *s.SecretNamespace != "")
	}
	if s := v.Glusterfs; s != nil {
		check.NilOrIs(c, "glusterfs.endpointsNamespace", s.EndpointsNamespace, Label)
	}
	if s := v.ISCSI; s != nil && s.SecretRef != nil {
		c.Require("iscsi.secretRef.name", s.SecretRef.Name != "")
	}
	if s := v.Cinder; s != nil && s.SecretRef != nil {
		c.Require("cinder.secretRef.name", s.SecretRef.Name != "")
		c.Require("cinder.secretRef.namespace", s.SecretRef.Namespace != "")
	}
	if s := v.StorageOS; s != nil && s.SecretRef != nil {
		c.Require("storageos.secretRef.name", s.SecretRef.Name != "")
		c.Require("storageos.secretRef.namespace", s.SecretRef.Namespace != "")
	}
}

// asPodSource returns the checked fields of a source in the types that a pod uses for them.
func asPodSource(v *corev1.PersistentVolumeSource) *corev1.VolumeSource {
	p := &corev1.VolumeSource{
		AWSElasticBlockStore: v.AWSElasticBlockStore, AzureDisk: v.AzureDisk, FC: v.FC, Flocker: v.Flocker, NFS: v.NFS, Quobyte: v.Quobyte,
		PhotonPersistentDisk: v.PhotonPersistentDisk, PortworxVolume: v.PortworxVolume, VsphereVolume: v.VsphereVolume,
	}
	if s := v.AzureFile; s != nil {
		p.AzureFile = &corev1.AzureFileVolumeSource{SecretName: s.SecretName, ShareName: s.ShareName}
	}
	if s := v.CephFS; s != nil {
		p.CephFS = &corev1.CephFSVolumeSource{Monitors: s.Monitors}
	}
	if s := v.Cinder; s != nil {
		p.Cinder = &corev1.CinderVolumeSource{VolumeID: s.VolumeID}
	}
	if s := v.FlexVolume; s != nil {
		p.FlexVolume = &corev1.FlexVolumeSource{Driver: s.Driver, Options: s.Options}
	}
	if s := v.Glusterfs; s != nil {
		p.Glusterfs = &corev1.GlusterfsVolumeSource{EndpointsName: s.EndpointsName, Path: s.Path}
	}
	if s := v.ISCSI; s != nil {
		p.ISCSI = &corev1.ISCSIVolumeSource{TargetPortal: s.TargetPortal, IQN: s.IQN, Lun: s.Lun, InitiatorName: s.InitiatorName,
			DiscoveryCHAPAuth: s.DiscoveryCHAPAuth, SessionCHAPAuth: s.SessionCHAPAuth}
		if s.SecretRef != nil {
			p.ISCSI.SecretRef = &corev1.LocalObjectReference{Name: s.SecretRef.Name}
		}
	}
	if s := v.RBD; s != nil {
		p.RBD = &corev1.RBDVolumeSource{CephMonitors: s.CephMonitors, RBDImage: s.RBDImage}
	}
	if s := v.ScaleIO; s != nil {
		p.ScaleIO = &corev1.ScaleIOVolumeSource{Gateway: s.Gateway, System: s.System, VolumeName: s.VolumeName}
	}
	if s := v.StorageOS; s != nil {
		p.StorageOS = &corev1.StorageOSVolumeSource{VolumeName: s.VolumeName, VolumeNamespace: s.VolumeNamespace}
	}
	return p
}

func validateCSIVolume(c check.Check, s *corev1.CSIPersistentVolumeSource) {
	c.Is("driver", s.Driver, DriverName)
	c.Require("volumeHandle", s.VolumeHandle != "")
	validateSecretRef := func(c check.Check, ref *corev1.SecretReference) {
		c.Is("name", ref.Name, Subdomain)
		c.Is("namespace", ref.Namespace, Label)
	}
	check.Optional(c, "controllerPublishSecretRef", s.ControllerPublishSecretRef, validateSecretRef)
	check.Optional(c, "controllerExpandSecretRef", s.ControllerExpandSecretRef, validateSecretRef)
	check.Optional(c, "nodePublishSecretRef", s.NodePublishSecretRef, validateSecretRef)
	check.Optional(c, "nodeExpandSecretRef", s.NodeExpandSecretRef, validateSecretRef)
}
