package storage

import (
	storagev1 "k8s.io/api/storage/v1"

	"proa.dev/proa/internal/registry"
)

// VolumeAttachments serves volumeattachments.
var VolumeAttachments = registry.Define(registry.Kind[*storagev1.VolumeAttachment]{
	Names:   registry.Names{Group: storagev1.GroupName, Version: "v1", Plural: "volumeattachments"},
	Status:  registry.Status(func(o *storagev1.VolumeAttachment) *storagev1.VolumeAttachmentStatus { return &o.Status }, nil),
	Indexes: map[string]func(*storagev1.VolumeAttachment) []string{ByNode: func(o *storagev1.VolumeAttachment) []string { return []string{o.Spec.NodeName} }},
})

// ByNode is the index of VolumeAttachments by the name of their node.
const ByNode = "spec.nodeName"
