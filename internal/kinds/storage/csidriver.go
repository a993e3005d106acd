package storage

import (
	"strings"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// CSIDrivers tell Kubernetes what a storage driver needs from it.
var CSIDrivers = registry.Define(registry.Kind[*storagev1.CSIDriver]{
	Names:          registry.Names{Group: storagev1.GroupName, Version: "v1", Plural: "csidrivers"},
	RequireVersion: true,
	Default:        defaultDriver,
	Prepare: func(_ *registry.Write, d, old *storagev1.CSIDriver) error {
		if old != nil && !equality.Semantic.DeepEqual(d.Spec, old.Spec) { // this generation starts at 0
			d.Generation++
		}
		return nil
	},
	Validate: validateDriver,
	Deletion: registry.Deletion[*storagev1.CSIDriver]{ReturnsObject: true},
	Columns: []registry.Column[*storagev1.CSIDriver]{
		{Name: "AttachRequired", Type: "boolean", Value: func(d *storagev1.CSIDriver) any { return ptr.Deref(d.Spec.AttachRequired, true) }},
		{Name: "PodInfoOnMount", Type: "boolean", Value: func(d *storagev1.CSIDriver) any { return ptr.Deref(d.Spec.PodInfoOnMount, false) }},
		{Name: "StorageCapacity", Type: "boolean", Value: func(d *storagev1.CSIDriver) any { return ptr.Deref(d.Spec.StorageCapacity, false) }},
		{Name: "TokenRequests", Value: audiences},
		{Name: "RequiresRepublish", Type: "boolean", Value: func(d *storagev1.CSIDriver) any { return ptr.Deref(d.Spec.RequiresRepublish, false) }},
		{Name: "Modes", Value: modes},
		{Name: "Age"},
	},
})

func defaultDriver(d *storagev1.CSIDriver) {
	spec := &d.Spec
	podspec.FillPointer(&spec.AttachRequired, true)
	podspec.FillPointer(&spec.PodInfoOnMount, false)
	podspec.FillPointer(&spec.StorageCapacity, false)
	podspec.FillPointer(&spec.RequiresRepublish, false)
	podspec.FillPointer(&spec.SELinuxMount, false)
	podspec.FillPointer(&spec.PreventPodSchedulingIfMissing, false)
	podspec.FillPointer(&spec.FSGroupPolicy, storagev1.ReadWriteOnceWithFSTypeFSGroupPolicy)
	if len(spec.VolumeLifecycleModes) == 0 {
		spec.VolumeLifecycleModes = []storagev1.VolumeLifecycleMode{storagev1.VolumeLifecyclePersistent}
	}
}

func validateDriver(c check.Check, d, old *storagev1.CSIDriver) {
	spec := &d.Spec
	newTokens := old == nil || !equality.Semantic.DeepEqual(spec.TokenRequests, old.Spec.TokenRequests)
	if newTokens && len(spec.TokenRequests) > 0 && spec.ServiceAccountTokenInSecrets == nil {
		c.Warn("", "spec.serviceAccountTokenInSecrets is unset; if the driver supports it, set it to true to keep tokens out of volume attributes and logs")
	}
	c = c.Field("spec")
	if old != nil {
		c.Unchanged("attachedRequired", spec.AttachRequired, old.Spec.AttachRequired) // stock's spelling
		c.Unchanged("volumeLifecycleModes", spec.VolumeLifecycleModes, old.Spec.VolumeLifecycleModes)
	}
	check.NilOrOneOf(c, "fsGroupPolicy", spec.FSGroupPolicy,
		storagev1.FileFSGroupPolicy, storagev1.NoneFSGroupPolicy, storagev1.ReadWriteOnceWithFSTypeFSGroupPolicy)
	for _, mode := range spec.VolumeLifecycleModes {
		check.OneOf(c, "volumeLifecycleModes", mode, storagev1.VolumeLifecyclePersistent, storagev1.VolumeLifecycleEphemeral)
	}
	check.NilOrAtLeast(c, "nodeAllocatableUpdatePeriodSeconds", spec.NodeAllocatableUpdatePeriodSeconds, 10)
	check.Unique(c, "tokenRequests", spec.TokenRequests, "audience", func(r *storagev1.TokenRequest) string { return r.Audience })
	check.Each(c, "tokenRequests", spec.TokenRequests, func(c check.Check, r *storagev1.TokenRequest) {
		check.NilOrBetween(c, "expirationSeconds", r.ExpirationSeconds, 600, 1<<32)
	})
	c.That("serviceAccountTokenInSecrets", spec.ServiceAccountTokenInSecrets, spec.ServiceAccountTokenInSecrets == nil || len(spec.TokenRequests) > 0,
		"requires tokenRequests")
}

func audiences(d *storagev1.CSIDriver) any {
	if len(d.Spec.TokenRequests) == 0 {
		return "<unset>"
	}
	var all []string
	for _, r := range d.Spec.TokenRequests {
		all = append(all, r.Audience)
	}
	return strings.Join(all, ",")
}

func modes(d *storagev1.CSIDriver) any {
	var all []string
	for _, mode := range d.Spec.VolumeLifecycleModes {
		all = append(all, string(mode))
	}
	return strings.Join(all, ",")
}
