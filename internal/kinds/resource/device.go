package resource

import (
	"slices"

	"github.com/blang/semver/v4"
	resourcev1 "k8s.io/api/resource/v1"
	quantity "k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/registry/check"
)

func validateDevice(c check.Check, d *resourcev1.Device, ownReach bool) {
	c.Is("name", d.Name, validation.IsDNS1123Label)
	if ways := validateReach(c, d.NodeName, d.NodeSelector, d.AllNodes); ownReach {
		c.That("", field.OmitValueType{}, ways == 1, "must have exactly one of nodeName, nodeSelector and allNodes, since perDeviceNodeSelection is set")
	} else {
		c.That("", field.OmitValueType{}, ways == 0 && d.AllNodes == nil, "may have nodeName, nodeSelector or allNodes only if perDeviceNodeSelection is set")
	}
	c.MaxItems("", len(d.Attributes)+len(d.Capacity), resourcev1.ResourceSliceMaxAttributesAndCapacitiesPerDevice)
	eachNamed(c.Field("attributes"), d.Attributes, validateAttribute)
	eachNamed(c.Field("capacity"), d.Capacity, func(c check.Check, capacity *resourcev1.DeviceCapacity) {
		if capacity.RequestPolicy != nil && c.Forbid("requestPolicy", !ptr.Deref(d.AllowMultipleAllocations, false), "requires allowMultipleAllocations") {
			validateRequestPolicy(c.Field("requestPolicy"), capacity.RequestPolicy, capacity.Value)
		}
	})
	c.MaxItems("taints", len(d.Taints), resourcev1.DeviceTaintsMaxLength)
	check.Each(c, "taints", d.Taints, validateTaint)
	check.Each(c, "consumesCounters", d.ConsumesCounters, func(c check.Check, consumed *resourcev1.DeviceCounterConsumption) {
		c.MaxItems("counters", len(consumed.Counters), resourcev1.ResourceSliceMaxCountersPerDeviceCounterConsumption)
	})
	validateBindingConditions(c, d.BindingConditions, d.BindingFailureConditions)
}

func validateAttribute(c check.Check, a *resourcev1.DeviceAttribute) {
	c.MaxLength("string", ptr.Deref(a.StringValue, ""), resourcev1.DeviceAttributeMaxValueLength)
	if version := a.VersionValue; version != nil && c.MaxLength("version", *version, resourcev1.DeviceAttributeMaxValueLength) {
		_, err := semver.Parse(*version)
		c.That("version", *version, err == nil, "must be a version as semver.org 2.0.0 defines them")
	}
}

// validateBindingConditions checks the conditions that let a pod be bound, and those that end the wait.
func validateBindingConditions(c check.Check, ready, failed []string) {
	c.Require("bindingConditions", len(ready) > 0 || len(failed) == 0)
	c.Require("bindingFailureConditions", len(failed) > 0 || len(ready) == 0)
	check.All(c, "bindingConditions", ready, content.IsLabelKey)
	check.Distinct(c, "bindingConditions", ready)
	check.Distinct(c, "bindingFailureConditions", failed)
	check.All(c, "bindingFailureConditions", failed, func(condition string) []string {
		if len(ready) <= resourcev1.BindingConditionsMaxSize && slices.Contains(ready, condition) {
			return []string{"is also one of bindingConditions"}
		}
		return content.IsLabelKey(condition)
	})
}

// validateRequestPolicy checks which amounts of a shared capacity may be asked for.
func validateRequestPolicy(c check.Check, policy *resourcev1.CapacityRequestPolicy, capacity quantity.Quantity) {
	values := policy.ValidValues
	if len(values) == 0 && policy.ValidRange == nil ||
		!c.Forbid("", len(values) > 0 && policy.ValidRange != nil, "may not have both validValues and validRange") ||
		!c.Require("default", policy.Default != nil) {
		return
	}
	if policy.ValidRange != nil {
		validateRange(c.Field("validRange"), policy.ValidRange, *policy.Default, capacity)
		return
	}
	c.MaxItems("validValues", len(values), 10)
	c.That("validValues", policy.Default, slices.ContainsFunc(values, policy.Default.Equal), "must include the default")
	for i, value := range values {
		c := c.Field("validValues").Index(i)
		c.That("", value, value.Cmp(capacity) <= 0, "must not exceed the capacity")
		c.That("", value, i == 0 || value.Cmp(values[i-1]) > 0, "must be greater than the value before it")
	}
}

func validateRange(c check.Check, r *resourcev1.CapacityRequestPolicyRange, fallback, capacity quantity.Quantity) {
	if !c.Require("min", r.Min != nil) {
		return
	}
	least := r.Min.DeepCopy()
	c.That("min", least, least.Sign() >= 0 && least.Cmp(capacity) <= 0, "must be between 0 and the capacity")
	c.That("default", fallback, least.Cmp(fallback) <= 0, "must not be less than min")
	if r.Max != nil {
		c.That("max", r.Max, least.Cmp(*r.Max) <= 0 && capacity.Cmp(*r.Max) >= 0, "must be between min and the capacity")
		c.That("default", fallback, fallback.Cmp(*r.Max) <= 0, "must not exceed max")
	}
	if r.Step == nil || !c.That("step", r.Step, r.Step.Value() > 0, "must be positive") {
		return
	}
	onStep := func(q *quantity.Quantity) bool { return q == nil || (q.Value()-r.Min.Value())%r.Step.Value() == 0 }
	c.That("step", r.Step, onStep(&fallback) && onStep(r.Max), "must lead from min to the default and to max")
	least.Add(*r.Step)
	c.That("step", r.Step, least.Cmp(capacity) <= 0, "one step from min must not exceed the capacity")
}
