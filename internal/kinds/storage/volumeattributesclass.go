package storage

import (
	storagev1 "k8s.io/api/storage/v1"

	"proa.dev/proa/internal/registry"
)

// VolumeAttributesClasses serves volumeattributesclasses.
var VolumeAttributesClasses = registry.Define(registry.Kind[*storagev1.VolumeAttributesClass]{
	Names: registry.Names{Group: storagev1.GroupName, Version: "v1", Plural: "volumeattributesclasses", Short: []string{"vac"}},
})
