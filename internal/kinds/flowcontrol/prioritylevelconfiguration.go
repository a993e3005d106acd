package flowcontrol

import (
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"

	"proa.dev/proa/internal/registry"
)

// PriorityLevelConfigurations serves prioritylevelconfigurations.
var PriorityLevelConfigurations = registry.Define(registry.Kind[*flowcontrolv1.PriorityLevelConfiguration]{
	Names:      registry.Names{Group: flowcontrolv1.GroupName, Version: "v1", Plural: "prioritylevelconfigurations"},
	Generation: true,
	Status: registry.Status(func(o *flowcontrolv1.PriorityLevelConfiguration) *flowcontrolv1.PriorityLevelConfigurationStatus {
		return &o.Status
	}, nil),
})
