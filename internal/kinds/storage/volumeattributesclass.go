package storage

import (
	"strings"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// VolumeAttributesClasses are settings, such as speed, that a volume can change to while in use.
var VolumeAttributesClasses = registry.Define(registry.Kind[*storagev1.VolumeAttributesClass]{
	Names: registry.Names{Group: storagev1.GroupName, Version: "v1", Plural: "volumeattributesclasses", Short: []string{"vac"}},
	Validate: func(c check.Check, class, old *storagev1.VolumeAttributesClass) {
		c.Is("driverName", strings.ToLower(class.DriverName), content.IsLabelKey)
		c.Require("parameters", len(class.Parameters) > 0)
		validateParameters(c, class.Parameters)
		if old != nil {
			c.Unchanged("driverName", class.DriverName, old.DriverName)
			c.Unchanged("parameters", class.Parameters, old.Parameters)
		}
	},
	Deletion: registry.Deletion[*storagev1.VolumeAttributesClass]{ReturnsObject: true},
	Columns: []registry.Column[*storagev1.VolumeAttributesClass]{
		{Name: "DriverName", Value: func(class *storagev1.VolumeAttributesClass) any { return class.DriverName }},
		{Name: "Age"},
	},
})
