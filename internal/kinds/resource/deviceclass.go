package resource

import (
	resourcev1 "k8s.io/api/resource/v1"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// DeviceClasses are presets for claims: which devices qualify, and how to configure them.
var DeviceClasses = registry.Define(registry.Kind[*resourcev1.DeviceClass]{
	Names:      registry.Names{Group: resourcev1.GroupName, Version: "v1", Plural: "deviceclasses"},
	Generation: true,
	Validate: func(c check.Check, class, _ *resourcev1.DeviceClass) {
		if c = c.Field("spec"); !validateDeclared(c, resourcev1.Validate_DeviceClassSpec, &class.Spec) {
			return
		}
		check.Each(c, "selectors", class.Spec.Selectors, validateSelector)
		check.Each(c, "config", class.Spec.Config, func(c check.Check, config *resourcev1.DeviceClassConfiguration) {
			validateConfiguration(c, &config.DeviceConfiguration)
		})
	},
	Deletion: registry.Deletion[*resourcev1.DeviceClass]{ReturnsObject: true},
})
