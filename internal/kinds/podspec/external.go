package podspec

import (
	"net"
	"path"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/registry/check"
)

// validateExternalSource checks the volumes that name a storage system directly. They date from before
// CSI. Each rule also serves the same source in a PersistentVolume.
func validateExternalSource(c check.Check, volume *corev1.Volume) {
	v := &volume.VolumeSource
	check.Optional(c, "persistentDisk", v.GCEPersistentDisk, validateGCEDisk) // stock servers leave out "gce" in a pod
	if s := v.GitRepo; s != nil {
		c.Require("gitRepo.repository", s.Repository != "")
		c.IfSet("gitRepo.directory", s.Directory, relativePath)
	}
	if s := v.Cinder; s != nil {
		c.Require("cinder.secretRef.name", s.SecretRef == nil || s.SecretRef.Name != "")
	}
	if s := v.StorageOS; s != nil {
		c.Require("storageos.secretRef.name", s.SecretRef == nil || s.SecretRef.Name != "")
	}
	if s := v.ISCSI; s != nil && s.InitiatorName != nil {
		ValidateISCSIInterface(c.Field("name"), volume.Name, s.TargetPortal)
	}
	validateSharedSources(c, v)
}

func validateSharedSources(c check.Check, v *corev1.VolumeSource) {
	check.Optional(c, "awsElasticBlockStore", v.AWSElasticBlockStore, validateAWSDisk)
	check.Optional(c, "azureDisk", v.AzureDisk, validateAzureDisk)
	check.Optional(c, "fc", v.FC, validateFibreChannel)
	check.Optional(c, "flexVolume", v.FlexVolume, validateFlex)
	check.Optional(c, "flocker", v.Flocker, validateFlocker)
	check.Optional(c, "iscsi", v.ISCSI, validateISCSI)
	check.Optional(c, "nfs", v.NFS, validateNFS)
	check.Optional(c, "quobyte", v.Quobyte, validateQuobyte)
	if s := v.StorageOS; s != nil {
		c.Is("storageos.volumeName", s.VolumeName, Label)
		c.IfSet("storageos.volumeNamespace", s.VolumeNamespace, Label)
	}
	c.Require("azureFile.secretName", v.AzureFile == nil || v.AzureFile.SecretName != "")
	c.Require("azureFile.shareName", v.AzureFile == nil || v.AzureFile.ShareName != "")
	c.Require("cephfs.monitors", v.CephFS == nil || len(v.CephFS.Monitors) > 0)
	c.Require("cinder.volumeID", v.Cinder == nil || v.Cinder.VolumeID != "")
	c.Require("glusterfs.endpoints", v.Glusterfs == nil || v.Glusterfs.EndpointsName != "")
	c.Require("glusterfs.path", v.Glusterfs == nil || v.Glusterfs.Path != "")
	c.Require("photonPersistentDisk.pdID", v.PhotonPersistentDisk == nil || v.PhotonPersistentDisk.PdID != "")
	c.Require("portworxVolume.volumeID", v.PortworxVolume == nil || v.PortworxVolume.VolumeID != "")
	c.Require("rbd.monitors", v.RBD == nil || len(v.RBD.CephMonitors) > 0)
	c.Require("rbd.image", v.RBD == nil || v.RBD.RBDImage != "")
	c.Require("scaleIO.gateway", v.ScaleIO == nil || v.ScaleIO.Gateway != "")
	c.Require("scaleIO.system", v.ScaleIO == nil || v.ScaleIO.System != "")
	c.Require("scaleIO.volumeName", v.ScaleIO == nil || v.ScaleIO.VolumeName != "")
	c.Require("vsphereVolume.volumePath", v.VsphereVolume == nil || v.VsphereVolume.VolumePath != "")

	for _, retired := range [...]check.Choice{
		check.Has("cephfs", v.CephFS), check.Has("flocker", v.Flocker), check.Has("gitRepo", v.GitRepo), check.Has("glusterfs", v.Glusterfs),
		check.Has("photonPersistentDisk", v.PhotonPersistentDisk), check.Has("quobyte", v.Quobyte), check.Has("rbd", v.RBD),
		check.Has("scaleIO", v.ScaleIO), check.Has("storageos", v.StorageOS),
	} {
		if retired.Set {
			c.Warn(retired.Name, "deprecated, and nodes no longer mount it")
		}
	}
}

func validateGCEDisk(c check.Check, s *corev1.GCEPersistentDiskVolumeSource) {
	c.Require("pdName", s.PDName != "")
	check.Between(c, "partition", s.Partition, 0, 255)
}

func validateAWSDisk(c check.Check, s *corev1.AWSElasticBlockStoreVolumeSource) {
	c.Require("volumeID", s.VolumeID != "")
	check.Between(c, "partition", s.Partition, 0, 255)
}

func validateAzureDisk(c check.Check, s *corev1.AzureDiskVolumeSource) {
	c.Require("diskName", s.DiskName != "")
	check.NilOrOneOf(c, "cachingMode", s.CachingMode, corev1.AzureDataDiskCachingNone, corev1.AzureDataDiskCachingReadOnly, corev1.AzureDataDiskCachingReadWrite)
	check.NilOrOneOf(c, "kind", s.Kind, corev1.AzureDedicatedBlobDisk, corev1.AzureManagedDisk, corev1.AzureSharedBlobDisk)
	prefix := "https://"
	if ptr.Deref(s.Kind, "") == corev1.AzureManagedDisk {
		prefix = "/subscriptions/"
	}
	c.That("diskURI", s.DataDiskURI, strings.HasPrefix(s.DataDiskURI, prefix), "must start with "+prefix+" for this kind of disk")
}

func validateFibreChannel(c check.Check, s *corev1.FCVolumeSource) {
	c.That("targetWWNs", s.TargetWWNs, (len(s.TargetWWNs) > 0) != (len(s.WWIDs) > 0), "must set exactly one of targetWWNs and wwids")
	if len(s.TargetWWNs) > 0 && c.Require("lun", s.Lun != nil) {
		check.Between(c, "lun", *s.Lun, 0, 255)
	}
}

func validateFlex(c check.Check, s *corev1.FlexVolumeSource) {
	c.Require("driver", s.Driver != "")
	for key := range s.Options {
		domain, _, _ := strings.Cut(strings.ToLower(key), "/")
		c.Field("options").Key(key).That("", key, !InDomain(domain, "kubernetes.io") && !InDomain(domain, "k8s.io"), "kubernetes.io and k8s.io are reserved")
	}
}

func validateFlocker(c check.Check, s *corev1.FlockerVolumeSource) {
	c.That("", "", (s.DatasetName == "") != (s.DatasetUUID == ""), "must set exactly one of datasetName and datasetUUID")
	c.That("datasetName", s.DatasetName, !strings.Contains(s.DatasetName, "/"), "must not contain '/'")
}

var iscsiNames = regexp.MustCompile(`^iqn.*\.\d{4}-\d{2}\.[[:alnum:].-]+:[^,;*&$|\s]+$|^iqn\.\d{4}-\d{2}\.[[:alnum:].-]+:[^,;*&$|\s]+$|^eui.[[:alnum:]]{16}$|^naa.[[:alnum:]]{32}$`)

func iscsiName(name string) []string {
	if !iscsiNames.MatchString(name) {
		return []string{"must be an iSCSI name in the iqn, eui or naa format"}
	}
	return nil
}

func validateISCSI(c check.Check, s *corev1.ISCSIVolumeSource) {
	c.Require("targetPortal", s.TargetPortal != "")
	c.Is("iqn", s.IQN, iscsiName)
	check.NilOrIs(c, "initiatorname", s.InitiatorName, iscsiName)
	check.Between(c, "lun", s.Lun, 0, 255)
	c.Require("secretRef", s.SecretRef != nil || !s.DiscoveryCHAPAuth && !s.SessionCHAPAuth)
}

// ValidateISCSIInterface checks the name of the interface that a node makes for a volume with an
// initiator of its own. It reports at c.
func ValidateISCSIInterface(c check.Check, volume, portal string) {
	name := volume + ":" + portal
	c.That("", name, len(name) <= 64, "with iscsi.initiatorName, <volume name>:<iscsi.targetPortal> must have at most 64 characters")
}

func validateNFS(c check.Check, s *corev1.NFSVolumeSource) {
	c.Require("server", s.Server != "")
	c.That("path", s.Path, path.IsAbs(s.Path), "must be an absolute path")
}

func validateQuobyte(c check.Check, s *corev1.QuobyteVolumeSource) {
	for address := range strings.SplitSeq(s.Registry, ",") {
		_, _, err := net.SplitHostPort(address)
		c.That("registry", address, err == nil, "must be one or more of host:port, with commas between")
	}
	c.MaxLength("tenant", s.Tenant, 64)
	c.Require("volume", s.Volume != "")
}
