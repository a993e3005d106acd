// Package storage defines the kinds of storage.k8s.io.
package storage

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// StorageClasses say how to provision volumes for the claims that name them.
var StorageClasses = registry.Define(registry.Kind[*storagev1.StorageClass]{
	Names: registry.Names{Group: storagev1.GroupName, Version: "v1", Plural: "storageclasses", Short: []string{"sc"}},
	Default: func(class *storagev1.StorageClass) {
		podspec.FillPointer(&class.ReclaimPolicy, corev1.PersistentVolumeReclaimDelete)
		podspec.FillPointer(&class.VolumeBindingMode, storagev1.VolumeBindingImmediate)
	},
	Validate: validateStorageClass,
	Deletion: registry.Deletion[*storagev1.StorageClass]{ReturnsObject: true},
	Columns: []registry.Column[*storagev1.StorageClass]{
		{Name: "Name", Format: "name", Value: classTitle},
		{Name: "Provisioner", Value: func(class *storagev1.StorageClass) any { return class.Provisioner }},
		{Name: "ReclaimPolicy", Value: func(class *storagev1.StorageClass) any { return string(ptr.Deref(class.ReclaimPolicy, "")) }},
		{Name: "VolumeBindingMode", Value: func(class *storagev1.StorageClass) any { return string(ptr.Deref(class.VolumeBindingMode, "")) }},
		{Name: "AllowVolumeExpansion", Value: func(class *storagev1.StorageClass) any { return ptr.Deref(class.AllowVolumeExpansion, false) }},
		{Name: "Age"},
	},
})

// IsDefault reports whether a class is marked as the one for claims that name none.
func IsDefault(class *storagev1.StorageClass) bool {
	return class.Annotations["storageclass.kubernetes.io/is-default-class"] == "true" ||
		class.Annotations["storageclass.beta.kubernetes.io/is-default-class"] == "true"
}

func classTitle(class *storagev1.StorageClass) any {
	if IsDefault(class) {
		return class.Name + " (default)"
	}
	return class.Name
}

func validateStorageClass(c check.Check, class, old *storagev1.StorageClass) {
	c.Is("provisioner", strings.ToLower(class.Provisioner), content.IsLabelKey)
	validateParameters(c, class.Parameters)
	check.OneOf(c, "reclaimPolicy", ptr.Deref(class.ReclaimPolicy, ""), corev1.PersistentVolumeReclaimDelete, corev1.PersistentVolumeReclaimRetain, "")
	check.NilOrOneOf(c, "volumeBindingMode", class.VolumeBindingMode, storagev1.VolumeBindingImmediate, storagev1.VolumeBindingWaitForFirstConsumer)
	check.Each(c, "allowedTopologies", class.AllowedTopologies, validateTopology)
	check.Unique(c, "allowedTopologies", class.AllowedTopologies, "matchLabelExpressions", func(term *corev1.TopologySelectorTerm) string {
		values := map[string][]string{}
		for _, e := range term.MatchLabelExpressions {
			values[e.Key] = slices.Sorted(slices.Values(e.Values))
		}
		return fmt.Sprintf("%q", values)
	})
	if old != nil {
		c.Unchanged("provisioner", class.Provisioner, old.Provisioner)
		c.Unchanged("parameters", class.Parameters, old.Parameters)
		c.Unchanged("reclaimPolicy", class.ReclaimPolicy, old.ReclaimPolicy)
		c.Unchanged("volumeBindingMode", class.VolumeBindingMode, old.VolumeBindingMode)
	}
}

func validateTopology(c check.Check, term *corev1.TopologySelectorTerm) {
	c.Require("matchLabelExpressions", len(term.MatchLabelExpressions) > 0)
	check.Unique(c, "matchLabelExpressions", term.MatchLabelExpressions, "key", func(e *corev1.TopologySelectorLabelRequirement) string { return e.Key })
	check.Each(c, "matchLabelExpressions", term.MatchLabelExpressions, func(c check.Check, e *corev1.TopologySelectorLabelRequirement) {
		c.Is("key", e.Key, content.IsLabelKey)
		podspec.WarnOfNodeLabel(c, "key", e.Key)
		c.Require("values", len(e.Values) > 0)
		check.Distinct(c, "values", e.Values)
	})
}

// validateParameters checks the settings that a class passes to its driver.
func validateParameters(c check.Check, parameters map[string]string) {
	c.MaxItems("parameters", len(parameters), 512)
	_, unnamed := parameters[""]
	c.That("parameters", "", !unnamed, "a key may not be empty")
	validateSize(c, "parameters", parameters)
}

func validateSize(c check.Check, name string, values map[string]string) {
	const limit = 256 << 10
	size := 0
	for key, value := range values {
		size += len(key) + len(value)
	}
	c.That(name, size, size <= limit, "may not be more than 256 KiB")
}
