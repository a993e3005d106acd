package storage

import (
	storagev1 "k8s.io/api/storage/v1"

	"proa.dev/proa/internal/registry"
)

// CSIStorageCapacities serves csistoragecapacities.
var CSIStorageCapacities = registry.Define(registry.Kind[*storagev1.CSIStorageCapacity]{
	Names: registry.Names{Group: storagev1.GroupName, Version: "v1", Plural: "csistoragecapacities", Namespaced: true},
})
