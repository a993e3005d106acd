// Package flowschema says in each FlowSchema's status whether its priority level exists.
package flowschema

import (
	"fmt"
	"slices"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/store"
)

// New returns the controller.
func New() control.Controller { return control.For("flow-schema", plan) }

func plan(v *control.View, schema *flowcontrolv1.FlowSchema) []control.Action {
	level := schema.Spec.PriorityLevelConfiguration.Name
	want := flowcontrolv1.FlowSchemaCondition{
		Type: flowcontrolv1.FlowSchemaConditionDangling, Status: flowcontrolv1.ConditionFalse, LastTransitionTime: v.Stamp(),
		Reason: "Found", Message: fmt.Sprintf("The priority level %q exists.", level),
	}
	if store.Get[*flowcontrolv1.PriorityLevelConfiguration](v, "", level) == nil {
		want.Status, want.Reason = flowcontrolv1.ConditionTrue, "NotFound"
		want.Message = fmt.Sprintf("There is no priority level %q, so this schema is ignored.", level)
	}
	return []control.Action{control.UpdateStatus(schema, func(schema *flowcontrolv1.FlowSchema) {
		conditions := &schema.Status.Conditions
		i := slices.IndexFunc(*conditions, func(c flowcontrolv1.FlowSchemaCondition) bool { return c.Type == want.Type })
		if i < 0 {
			*conditions = append(*conditions, want)
			return
		}
		if have := (*conditions)[i]; have.Status == want.Status {
			want.LastTransitionTime = have.LastTransitionTime
		}
		(*conditions)[i] = want
	})}
}
