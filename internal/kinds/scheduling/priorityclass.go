package scheduling

import (
	schedulingv1 "k8s.io/api/scheduling/v1"

	"proa.dev/proa/internal/registry"
)

// PriorityClasses serves priorityclasses.
var PriorityClasses = registry.Define(registry.Kind[*schedulingv1.PriorityClass]{
	Names:      registry.Names{Group: schedulingv1.GroupName, Version: "v1", Plural: "priorityclasses", Short: []string{"pc"}},
	Generation: true,
})
