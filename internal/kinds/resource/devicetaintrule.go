package resource

import (
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// DeviceTaintRules taint devices without their driver's help.
var DeviceTaintRules = registry.Define(registry.Kind[*resourcev1.DeviceTaintRule]{
	Names:          registry.Names{Group: resourcev1.GroupName, Version: "v1", Plural: "devicetaintrules"},
	Generation:     true,
	RequireVersion: true,
	Default:        func(rule *resourcev1.DeviceTaintRule) { defaultTaint(&rule.Spec.Taint) },
	Prepare: func(_ *registry.Write, rule, old *resourcev1.DeviceTaintRule) error {
		// Tolerations count their seconds from when the effect began.
		if taint := &rule.Spec.Taint; old != nil && taint.Effect != old.Spec.Taint.Effect && taint.TimeAdded.Equal(old.Spec.Taint.TimeAdded) {
			taint.TimeAdded = new(metav1.Now().Rfc3339Copy())
		}
		return nil
	},
	Validate: func(c check.Check, rule, _ *resourcev1.DeviceTaintRule) {
		validateDeclared(c.Field("spec"), resourcev1.Validate_DeviceTaintRuleSpec, &rule.Spec)
		validateTaint(c.Field("spec.taint"), &rule.Spec.Taint)
		check.Optional(c, "spec.deviceSelector", rule.Spec.DeviceSelector, func(c check.Check, selector *resourcev1.DeviceTaintSelector) {
			check.NilOrIs(c, "driver", selector.Driver, podspec.DriverName)
			check.NilOrIs(c, "pool", selector.Pool, isPoolName)
			check.NilOrIs(c, "device", selector.Device, validation.IsDNS1123Label)
		})
	},
	Status: registry.BareStatus(func(rule *resourcev1.DeviceTaintRule) *resourcev1.DeviceTaintRuleStatus { return &rule.Status },
		func(c check.Check, rule, _ *resourcev1.DeviceTaintRule) {
			c.MaxItems("status.conditions", len(rule.Status.Conditions), resourcev1.DeviceTaintRuleStatusMaxConditions)
			c.Conditions("status.conditions", rule.Status.Conditions)
		}),
	Columns: []registry.Column[*resourcev1.DeviceTaintRule]{
		{Name: "Key", Value: func(rule *resourcev1.DeviceTaintRule) any { return rule.Spec.Taint.Key }},
		{Name: "Value", Value: func(rule *resourcev1.DeviceTaintRule) any { return rule.Spec.Taint.Value }},
		{Name: "Effect", Value: func(rule *resourcev1.DeviceTaintRule) any { return string(rule.Spec.Taint.Effect) }},
		{Name: "TimeAdded", Value: func(rule *resourcev1.DeviceTaintRule) any {
			return registry.Age(ptr.Deref(rule.Spec.Taint.TimeAdded, metav1.Time{}))
		}},
		{Name: "Age"},
	},
})
