package resource

import (
	resourcev1 "k8s.io/api/resource/v1"

	"proa.dev/proa/internal/registry"
)

// DeviceTaintRules serves devicetaintrules.
var DeviceTaintRules = registry.Define(registry.Kind[*resourcev1.DeviceTaintRule]{
	Names:      registry.Names{Group: resourcev1.GroupName, Version: "v1", Plural: "devicetaintrules"},
	Generation: true,
	Status:     registry.Status(func(o *resourcev1.DeviceTaintRule) *resourcev1.DeviceTaintRuleStatus { return &o.Status }, nil),
})
