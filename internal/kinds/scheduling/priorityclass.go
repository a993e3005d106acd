// Package scheduling defines the kinds of scheduling.k8s.io.
package scheduling

import (
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// PriorityClasses name the priorities that decide which pods are scheduled first, and which give way.
var PriorityClasses = registry.Define(registry.Kind[*schedulingv1.PriorityClass]{
	Names: registry.Names{Group: schedulingv1.GroupName, Version: "v1", Plural: "priorityclasses", Short: []string{"pc"}},
	Default: func(class *schedulingv1.PriorityClass) {
		podspec.FillPointer(&class.PreemptionPolicy, corev1.PreemptLowerPriority)
	},
	Prepare: func(_ *registry.Write, class, old *schedulingv1.PriorityClass) error {
		if old == nil {
			class.Generation = 1 // and it stays so
		}
		return nil
	},
	Validate: validateClass,
	Deletion: registry.Deletion[*schedulingv1.PriorityClass]{Refuse: func(class *schedulingv1.PriorityClass) error {
		if _, system := systemPriority(class.Name); system {
			return errors.New("this is a system priority class and cannot be deleted")
		}
		return nil
	}},
	Columns: []registry.Column[*schedulingv1.PriorityClass]{
		{Name: "Value", Type: "integer", Value: func(class *schedulingv1.PriorityClass) any { return int64(class.Value) }},
		{Name: "Global-Default", Type: "boolean", Value: func(class *schedulingv1.PriorityClass) any { return class.GlobalDefault }},
		{Name: "Age"},
		{Name: "PreemptionPolicy", Value: func(class *schedulingv1.PriorityClass) any { return string(ptr.Deref(class.PreemptionPolicy, "")) }},
	},
})

const highestUserPriority = 1_000_000_000

// systemPriority returns the value of a class that every cluster has.
func systemPriority(name string) (value int32, system bool) {
	switch name {
	case "system-cluster-critical":
		return 2 * highestUserPriority, true
	case "system-node-critical":
		return 2*highestUserPriority + 1000, true
	}
	return 0, false
}

func validateClass(c check.Check, class, old *schedulingv1.PriorityClass) {
	if old != nil {
		c.Forbid("value", class.Value != old.Value, "may not be changed in an update")
		c.Unchanged("preemptionPolicy", class.PreemptionPolicy, old.PreemptionPolicy)
		return
	}
	if value, system := systemPriority(class.Name); strings.HasPrefix(class.Name, "system-") {
		c.Forbid("metadata.name", !system || class.Value != value || class.GlobalDefault, "names that start with 'system-' are reserved for the built-in classes")
	} else if class.Value > highestUserPriority {
		c.Forbidden("value", "maximum allowed value of a user defined priority is %d", highestUserPriority)
	}
	check.NilOrOneOf(c, "preemptionPolicy", class.PreemptionPolicy, corev1.PreemptLowerPriority, corev1.PreemptNever)
}
