package storage

import (
	storagev1 "k8s.io/api/storage/v1"

	"proa.dev/proa/internal/registry"
)

// StorageClasses serves storageclasses.
var StorageClasses = registry.Define(registry.Kind[*storagev1.StorageClass]{
	Names: registry.Names{Group: storagev1.GroupName, Version: "v1", Plural: "storageclasses", Short: []string{"sc"}},
})
