package storage

import (
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// CSIStorageCapacities tell the scheduler how much room a StorageClass has near some nodes.
var CSIStorageCapacities = registry.Define(registry.Kind[*storagev1.CSIStorageCapacity]{
	Names:          registry.Names{Group: storagev1.GroupName, Version: "v1", Plural: "csistoragecapacities", Namespaced: true},
	RequireVersion: true,
	Validate: func(c check.Check, room, old *storagev1.CSIStorageCapacity) {
		c.Selector("nodeTopology", room.NodeTopology)
		c.Is("storageClassName", room.StorageClassName, validation.IsDNS1123Subdomain)
		c.NotNegative("capacity", room.Capacity)
		if old != nil {
			c.Unchanged("nodeTopology", room.NodeTopology, old.NodeTopology)
			c.Unchanged("storageClassName", room.StorageClassName, old.StorageClassName)
		}
	},
	Columns: []registry.Column[*storagev1.CSIStorageCapacity]{{Name: "Created At"}},
})
