package fairness

import (
	"slices"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apiserver/pkg/apis/flowcontrol/bootstrap"

	"proa.dev/proa/internal/store"
)

// Repairs returns stock's priority levels and flow schemas, where they are missing or have changed. An
// administrator takes one over by setting its annotation apf.kubernetes.io/autoupdate-spec to "false".
func Repairs(view *store.Snapshot) []store.Object {
	return slices.Concat(
		repairs(view, slices.Concat(bootstrap.MandatoryPriorityLevelConfigurations, bootstrap.SuggestedPriorityLevelConfigurations),
			func(c *flowcontrolv1.PriorityLevelConfiguration) *flowcontrolv1.PriorityLevelConfigurationSpec {
				return &c.Spec
			}),
		repairs(view, slices.Concat(bootstrap.MandatoryFlowSchemas, bootstrap.SuggestedFlowSchemas),
			func(s *flowcontrolv1.FlowSchema) *flowcontrolv1.FlowSchemaSpec { return &s.Spec }),
	)
}

func repairs[T store.Object, S any](view *store.Snapshot, wanted []T, spec func(T) *S) (writes []store.Object) {
	for _, want := range wanted {
		key, _ := view.Schema().KeyOf(want)
		item := view.Get(key)
		if item == nil {
			writes = append(writes, want.DeepCopyObject().(T))
			continue
		}
		have := item.Object.(T)
		if have.GetAnnotations()[flowcontrolv1.AutoUpdateAnnotationKey] == "true" && !equality.Semantic.DeepEqual(spec(have), spec(want)) {
			have = store.ShallowCopy(have)
			*spec(have) = *spec(want)
			writes = append(writes, have.DeepCopyObject().(T))
		}
	}
	return writes
}
