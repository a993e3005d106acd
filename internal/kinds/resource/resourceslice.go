package resource

import (
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/registry"
)

// ResourceSlices serves resourceslices.
var ResourceSlices = registry.Define(registry.Kind[*resourcev1.ResourceSlice]{
	Names:      registry.Names{Group: resourcev1.GroupName, Version: "v1", Plural: "resourceslices"},
	Generation: true,
	Indexes:    map[string]func(*resourcev1.ResourceSlice) []string{ByNode: func(o *resourcev1.ResourceSlice) []string { return []string{ptr.Deref(o.Spec.NodeName, "")} }},
})

// ByNode is the index of ResourceSlices by the name of their node.
const ByNode = "spec.nodeName"
