package podspec

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/registry/check"
)

func (r *rules) validateVolumes(c check.Check) {
	if len(r.spec.Volumes) == 0 {
		return
	}
	r.volumes = make(map[string]*corev1.VolumeSource, len(r.spec.Volumes))
	check.Each(c, "volumes", r.spec.Volumes, func(c check.Check, volume *corev1.Volume) {
		if c.Is("name", volume.Name, Label) && r.volumes[volume.Name] != nil {
			c.Duplicate("name", volume.Name)
		}
		r.volumes[volume.Name] = &volume.VolumeSource
		validateVolumeSource(c, &volume.VolumeSource)
		validateExternalSource(c, volume)
		if volume.Ephemeral != nil && r.podName != "" {
			c.Is("name", r.podName+"-"+volume.Name, Subdomain) // the name of its claim
		}
	})
	// A pod that names the claim which is made for one of its own ephemeral volumes is confused.
	for i := range r.spec.Volumes {
		if claim := r.spec.Volumes[i].PersistentVolumeClaim; claim != nil && r.podName != "" {
			if name, own := strings.CutPrefix(claim.ClaimName, r.podName+"-"); own && r.volumes[name] != nil && r.volumes[name].Ephemeral != nil {
				c.Field("volumes").Index(i).Invalid("persistentVolumeClaim.claimName", claim.ClaimName, "must not be the claim of an ephemeral volume")
			}
		}
	}
}

// validateVolumeSource checks the volumes that Kubernetes itself provides.
func validateVolumeSource(c check.Check, v *corev1.VolumeSource) {
	c.ExactlyOne(check.Has("emptyDir", v.EmptyDir), check.Has("hostPath", v.HostPath), check.Has("gitRepo", v.GitRepo),
		check.Has("gcePersistentDisk", v.GCEPersistentDisk), check.Has("awsElasticBlockStore", v.AWSElasticBlockStore),
		check.Has("secret", v.Secret), check.Has("nfs", v.NFS), check.Has("iscsi", v.ISCSI), check.Has("glusterfs", v.Glusterfs),
		check.Has("flocker", v.Flocker), check.Has("persistentVolumeClaim", v.PersistentVolumeClaim), check.Has("rbd", v.RBD),
		check.Has("cinder", v.Cinder), check.Has("cephFS", v.CephFS), check.Has("quobyte", v.Quobyte), check.Has("downwarAPI", v.DownwardAPI), // as stock servers spell it
		check.Has("fc", v.FC), check.Has("flexVolume", v.FlexVolume), check.Has("configMap", v.ConfigMap), check.Has("azureFile", v.AzureFile),
		check.Has("vsphereVolume", v.VsphereVolume), check.Has("photonPersistentDisk", v.PhotonPersistentDisk),
		check.Has("portworxVolume", v.PortworxVolume), check.Has("azureDisk", v.AzureDisk), check.Has("storageos", v.StorageOS),
		check.Has("projected", v.Projected), check.Has("scaleIO", v.ScaleIO), check.Has("csi", v.CSI),
		check.Has("ephemeral", v.Ephemeral), check.Has("image", v.Image))
	if s := v.EmptyDir; s != nil {
		c.Forbid("emptyDir.sizeLimit", s.SizeLimit != nil && s.SizeLimit.Sign() < 0, "must not be negative")
	}
	if s := v.PersistentVolumeClaim; s != nil {
		c.Require("persistentVolumeClaim.claimName", s.ClaimName != "")
	}
	if s := v.Image; s != nil {
		c.Require("image.reference", s.Reference != "")
		validatePullPolicy(c, "image.pullPolicy", s.PullPolicy)
	}
	if s := v.CSI; s != nil {
		c.Is("csi.driver", s.Driver, DriverName)
		if ref := s.NodePublishSecretRef; ref != nil && c.Require("csi.nodePublishSecretRef.name", ref.Name != "") {
			c.Is("csi.name", ref.Name, Subdomain) // where stock servers say that it is
		}
	}
	if s := v.Ephemeral; s != nil && c.Require("ephemeral.volumeClaimTemplate", s.VolumeClaimTemplate != nil) {
		ValidateTemplateMetadata(c.Field("ephemeral.volumeClaimTemplate.metadata"), &s.VolumeClaimTemplate.ObjectMeta)
		ValidateClaimSpec(c.Field("ephemeral.volumeClaimTemplate.spec"), &s.VolumeClaimTemplate.Spec)
	}
	check.Optional(c, "hostPath", v.HostPath, validateHostPath)
	check.Optional(c, "secret", v.Secret, validateSecretVolume)
	check.Optional(c, "configMap", v.ConfigMap, validateConfigMapVolume)
	check.Optional(c, "downwardAPI", v.DownwardAPI, validateDownwardVolume)
	check.Optional(c, "projected", v.Projected, validateProjected)
}

func validateHostPath(c check.Check, s *corev1.HostPathVolumeSource) {
	c.Is("path", s.Path, noBacksteps)
	check.NilOrOneOf(c, "type", s.Type, corev1.HostPathUnset, corev1.HostPathDirectoryOrCreate, corev1.HostPathDirectory,
		corev1.HostPathFileOrCreate, corev1.HostPathFile, corev1.HostPathSocket, corev1.HostPathCharDev, corev1.HostPathBlockDev)
}

// ValidateTemplateMetadata lets the template of a claim set labels and annotations, and nothing else.
func ValidateTemplateMetadata(c check.Check, m *metav1.ObjectMeta) {
	c.Labels("labels", m.Labels)
	c.Add(apivalidation.ValidateAnnotations(m.Annotations, c.Path("annotations")))
	for name, set := range map[string]bool{
		"name": m.Name != "", "generateName": m.GenerateName != "", "namespace": m.Namespace != "", "selfLink": m.SelfLink != "",
		"uID": m.UID != "", "resourceVersion": m.ResourceVersion != "", "generation": m.Generation != 0,
		"creationTimestamp": !m.CreationTimestamp.IsZero(), "deletionTimestamp": m.DeletionTimestamp != nil,
		"deletionGracePeriodSeconds": m.DeletionGracePeriodSeconds != nil, "ownerReferences": len(m.OwnerReferences) > 0,
		"finalizers": len(m.Finalizers) > 0, "managedFields": len(m.ManagedFields) > 0,
	} {
		c.Forbid(name, set, "cannot be set in a template")
	}
}
