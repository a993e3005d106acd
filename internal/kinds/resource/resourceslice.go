package resource

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// ByNode is the index of ResourceSlices by the name of their node.
const ByNode = resourcev1.ResourceSliceSelectorNodeName

// ByPool is the index of ResourceSlices by driver/pool.
const ByPool = "spec.pool"

// ResourceSlices are how a driver publishes its devices.
var ResourceSlices = registry.Define(registry.Kind[*resourcev1.ResourceSlice]{
	Names:      registry.Names{Group: resourcev1.GroupName, Version: "v1", Plural: "resourceslices"},
	Generation: true,
	Default: func(slice *resourcev1.ResourceSlice) {
		for _, device := range slice.Spec.Devices {
			for i := range device.Taints {
				defaultTaint(&device.Taints[i])
			}
		}
	},
	Prepare:  dropDisabledOfSlice,
	Validate: validateSlice,
	Deletion: registry.Deletion[*resourcev1.ResourceSlice]{ReturnsObject: true},
	Fields: map[string]func(*resourcev1.ResourceSlice) string{
		ByNode:                                   nodeOf,
		resourcev1.ResourceSliceSelectorDriver:   func(slice *resourcev1.ResourceSlice) string { return slice.Spec.Driver },
		resourcev1.ResourceSliceSelectorPoolName: func(slice *resourcev1.ResourceSlice) string { return slice.Spec.Pool.Name },
	},
	Indexes: map[string]func(*resourcev1.ResourceSlice) []string{
		ByNode: func(slice *resourcev1.ResourceSlice) []string { return []string{nodeOf(slice)} },
		ByPool: func(slice *resourcev1.ResourceSlice) []string {
			return []string{slice.Spec.Driver + "/" + slice.Spec.Pool.Name}
		},
	},
	Columns: []registry.Column[*resourcev1.ResourceSlice]{
		{Name: "Node", Value: func(slice *resourcev1.ResourceSlice) any { return nodeOf(slice) }},
		{Name: "Driver", Value: func(slice *resourcev1.ResourceSlice) any { return slice.Spec.Driver }},
		{Name: "Pool", Value: func(slice *resourcev1.ResourceSlice) any { return slice.Spec.Pool.Name }},
		{Name: "Age"},
	},
})

func nodeOf(slice *resourcev1.ResourceSlice) string { return ptr.Deref(slice.Spec.NodeName, "") }

// dropDisabledOfSlice clears the fields of features that a default server leaves off.
func dropDisabledOfSlice(_ *registry.Write, slice, _ *resourcev1.ResourceSlice) error {
	slice.Spec.PartitionTypeAttribute, slice.Spec.SkipNodeOperations = nil, nil
	for i := range slice.Spec.Devices {
		device := &slice.Spec.Devices[i]
		device.NodeAllocatableResources = nil
		for name, a := range device.Attributes {
			a.IntValues, a.BoolValues, a.StringValues, a.VersionValues = nil, nil, nil, nil
			device.Attributes[name] = a
		}
		for j := range device.ConsumesCounters {
			device.ConsumesCounters[j].CompatibilityGroups = nil
		}
	}
	return nil
}

func validateSlice(c check.Check, slice, old *resourcev1.ResourceSlice) {
	spec := &slice.Spec
	c = c.Field("spec")
	if old != nil {
		c.Unchanged("driver", spec.Driver, old.Spec.Driver)
		c.Unchanged("pool.name", spec.Pool.Name, old.Spec.Pool.Name)
		c.Unchanged("nodeName", spec.NodeName, old.Spec.NodeName)
	}
	validateDeclared(c, resourcev1.Validate_ResourceSliceSpec, spec)
	if c.Is("driver", spec.Driver, podspec.DriverName) && spec.Driver != strings.ToLower(spec.Driver) {
		c.Warn("driver", "driver names should be lowercase; %q contains uppercase characters", spec.Driver)
	}
	c.Is("pool.name", spec.Pool.Name, isPoolName)
	check.AtLeast(c, "pool.generation", spec.Pool.Generation, 0)
	check.AtLeast(c, "pool.resourceSliceCount", spec.Pool.ResourceSliceCount, 1)
	ways := validateReach(c, spec.NodeName, spec.NodeSelector, spec.AllNodes) + validateFlag(c, "perDeviceNodeSelection", spec.PerDeviceNodeSelection)
	c.That("", field.OmitValueType{}, ways == 1, "must have exactly one of nodeName, nodeSelector, allNodes and perDeviceNodeSelection")
	c.That("", field.OmitValueType{}, len(spec.Devices) == 0 || len(spec.SharedCounters) == 0, "may not have both devices and sharedCounters")
	check.Each(c, "sharedCounters", spec.SharedCounters, func(c check.Check, set *resourcev1.CounterSet) {
		c.MaxItems("counters", len(set.Counters), resourcev1.ResourceSliceMaxCountersPerCounterSet)
	})
	limit := resourcev1.ResourceSliceMaxDevices
	if slices.ContainsFunc(spec.Devices, func(d resourcev1.Device) bool { return len(d.Taints)+len(d.ConsumesCounters) > 0 }) {
		limit = resourcev1.ResourceSliceMaxDevicesWithAdvancedFeatures
	}
	if c.MaxItems("devices", len(spec.Devices), limit) {
		check.Unique(c, "devices", spec.Devices, "", func(d *resourcev1.Device) string { return d.Name })
		check.Each(c, "devices", spec.Devices, func(c check.Check, d *resourcev1.Device) {
			validateDevice(c, d, ptr.Deref(spec.PerDeviceNodeSelection, false))
		})
	}
}

// validateReach checks the fields that say which nodes can reach devices. It returns how many are set.
func validateReach(c check.Check, name *string, selector *corev1.NodeSelector, all *bool) (ways int) {
	if name != nil {
		c.Is("nodeName", *name, validation.IsDNS1123Subdomain)
		ways++
	}
	if selector != nil {
		podspec.ValidateNodeSelector(c.Field("nodeSelector"), selector)
		c.MaxItems("nodeSelector.nodeSelectorTerms", len(selector.NodeSelectorTerms), 1)
		ways++
	}
	return ways + validateFlag(c, "allNodes", all)
}

// validateFlag wants a member of a union to be true or absent. It returns 1 if it is true.
func validateFlag(c check.Check, name string, flag *bool) int {
	if flag != nil && c.That(name, *flag, *flag, "must be either unset or true") {
		return 1
	}
	return 0
}
