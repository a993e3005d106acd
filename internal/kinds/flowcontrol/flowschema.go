package flowcontrol

import (
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"

	"proa.dev/proa/internal/registry"
)

// FlowSchemas serves flowschemas.
var FlowSchemas = registry.Define(registry.Kind[*flowcontrolv1.FlowSchema]{
	Names:      registry.Names{Group: flowcontrolv1.GroupName, Version: "v1", Plural: "flowschemas"},
	Generation: true,
	Status:     registry.Status(func(o *flowcontrolv1.FlowSchema) *flowcontrolv1.FlowSchemaStatus { return &o.Status }, nil),
})
