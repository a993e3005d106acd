package resource

import (
	resourcev1 "k8s.io/api/resource/v1"

	"proa.dev/proa/internal/registry"
)

// DeviceClasses serves deviceclasses.
var DeviceClasses = registry.Define(registry.Kind[*resourcev1.DeviceClass]{
	Names:      registry.Names{Group: resourcev1.GroupName, Version: "v1", Plural: "deviceclasses"},
	Generation: true,
})
