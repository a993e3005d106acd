package storagemigration

import (
	storagemigrationv1 "k8s.io/api/storagemigration/v1"

	"proa.dev/proa/internal/registry"
)

// StorageVersionMigrations serves storageversionmigrations.
var StorageVersionMigrations = registry.Define(registry.Kind[*storagemigrationv1.StorageVersionMigration]{
	Names: registry.Names{Group: storagemigrationv1.GroupName, Version: "v1", Plural: "storageversionmigrations"},
	Status: registry.Status(func(o *storagemigrationv1.StorageVersionMigration) *storagemigrationv1.StorageVersionMigrationStatus {
		return &o.Status
	}, nil),
})
