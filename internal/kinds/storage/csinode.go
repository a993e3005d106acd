package storage

import (
	storagev1 "k8s.io/api/storage/v1"

	"proa.dev/proa/internal/registry"
)

// CSINodes serves csinodes.
var CSINodes = registry.Define(registry.Kind[*storagev1.CSINode]{
	Names:  registry.Names{Group: storagev1.GroupName, Version: "v1", Plural: "csinodes"},
	Status: registry.Status(func(o *storagev1.CSINode) *storagev1.CSINodeStatus { return &o.Status }, nil),
})
