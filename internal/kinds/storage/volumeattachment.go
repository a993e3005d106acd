package storage

import (
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// ByNode is the index of VolumeAttachments by the name of their node.
const ByNode = "spec.nodeName"

// ByVolume is the index of VolumeAttachments by the name of their PersistentVolume.
const ByVolume = "spec.source.persistentVolumeName"

// VolumeAttachments ask a CSI driver to attach a volume to a node.
var VolumeAttachments = registry.Define(registry.Kind[*storagev1.VolumeAttachment]{
	Names:          registry.Names{Group: storagev1.GroupName, Version: "v1", Plural: "volumeattachments"},
	RequireVersion: true,
	Default: func(a *storagev1.VolumeAttachment) {
		if inline := a.Spec.Source.InlineVolumeSpec; inline != nil {
			podspec.DefaultPersistentVolumeSpec(inline)
		}
	},
	Validate: validateAttachment,
	Deletion: registry.Deletion[*storagev1.VolumeAttachment]{ReturnsObject: true},
	Status:   registry.BareStatus(func(a *storagev1.VolumeAttachment) *storagev1.VolumeAttachmentStatus { return &a.Status }, validateAttachmentStatus),
	Indexes: map[string]func(*storagev1.VolumeAttachment) []string{
		ByNode: func(a *storagev1.VolumeAttachment) []string { return []string{a.Spec.NodeName} },
		ByVolume: func(a *storagev1.VolumeAttachment) []string {
			return []string{ptr.Deref(a.Spec.Source.PersistentVolumeName, "")}
		},
	},
	Columns: []registry.Column[*storagev1.VolumeAttachment]{
		{Name: "Attacher", Format: "name", Value: func(a *storagev1.VolumeAttachment) any { return a.Spec.Attacher }},
		{Name: "PV", Value: func(a *storagev1.VolumeAttachment) any { return ptr.Deref(a.Spec.Source.PersistentVolumeName, "") }},
		{Name: "Node", Value: func(a *storagev1.VolumeAttachment) any { return a.Spec.NodeName }},
		{Name: "Attached", Type: "boolean", Value: func(a *storagev1.VolumeAttachment) any { return a.Status.Attached }},
		{Name: "Age"},
	},
})

func validateAttachment(c check.Check, a, old *storagev1.VolumeAttachment) {
	if old != nil {
		c.Unchanged("spec", a.Spec, old.Spec)
	}
	c.Is("spec.attacher", a.Spec.Attacher, podspec.DriverName)
	c.Is("spec.nodeName", a.Spec.NodeName, validation.IsDNS1123Subdomain)
	source := &a.Spec.Source
	c = c.Field("spec.source")
	c.That("", field.OmitValueType{}, (source.PersistentVolumeName == nil) != (source.InlineVolumeSpec == nil),
		"must have one of inlineVolumeSpec and persistentVolumeName")
	check.NilOrIs(c, "persistentVolumeName", source.PersistentVolumeName, validation.IsDNS1123Subdomain)
	if source.InlineVolumeSpec != nil {
		podspec.ValidatePersistentVolumeSpec(c.Field("inlineVolumeSpec"), source.InlineVolumeSpec, true)
	}
}

func validateAttachmentStatus(c check.Check, a, _ *storagev1.VolumeAttachment) {
	validateError := func(c check.Check, e *storagev1.VolumeError) {
		c.MaxLength("message", e.Message, 1024)
		check.NilOrAtLeast(c, "errorCode", e.ErrorCode, 0)
	}
	validateSize(c, "status.attachmentMetadata", a.Status.AttachmentMetadata)
	check.Optional(c, "status.attachError", a.Status.AttachError, validateError)
	check.Optional(c, "status.detachError", a.Status.DetachError, validateError)
}
