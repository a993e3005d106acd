package storage

import (
	storagev1 "k8s.io/api/storage/v1"

	"proa.dev/proa/internal/registry"
)

// CSIDrivers serves csidrivers.
var CSIDrivers = registry.Define(registry.Kind[*storagev1.CSIDriver]{
	Names:      registry.Names{Group: storagev1.GroupName, Version: "v1", Plural: "csidrivers"},
	Generation: true,
})
