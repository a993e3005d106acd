package storage

import (
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/sets"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// CSINodes list the storage drivers on the node of the same name.
var CSINodes = registry.Define(registry.Kind[*storagev1.CSINode]{
	Names:          registry.Names{Group: storagev1.GroupName, Version: "v1", Plural: "csinodes"},
	RequireVersion: true,
	Validate:       validateCSINode,
	Deletion:       registry.Deletion[*storagev1.CSINode]{ReturnsObject: true},
	Status: registry.BareStatus(func(n *storagev1.CSINode) *storagev1.CSINodeStatus { return &n.Status }, nil).
		Preparing(func(n, _ *storagev1.CSINode) { n.Status.StorageHealth = nil }), // CSIVolumeHealth is off
	Columns: []registry.Column[*storagev1.CSINode]{
		{Name: "Drivers", Type: "integer", Value: func(n *storagev1.CSINode) any { return int64(len(n.Spec.Drivers)) }},
		{Name: "Age"},
	},
})

func validateCSINode(c check.Check, n, old *storagev1.CSINode) {
	check.Unique(c, "spec.drivers", n.Spec.Drivers, "name", func(d *storagev1.CSINodeDriver) string { return d.Name })
	check.Each(c, "spec.drivers", n.Spec.Drivers, validateNodeDriver)
	if old == nil {
		return
	}
	registered := map[string]storagev1.CSINodeDriver{}
	for _, d := range old.Spec.Drivers {
		registered[d.Name] = d
	}
	for _, d := range n.Spec.Drivers {
		if was, found := registered[d.Name]; found { // to change more, a driver registers again
			was.Allocatable = d.Allocatable
			c.Unchanged("spec.drivers", d, was)
		}
	}
}

func validateNodeDriver(c check.Check, d *storagev1.CSINodeDriver) {
	c.Is("name", d.Name, podspec.DriverName)
	c.Require("nodeID", d.NodeID != "")
	c.MaxLength("nodeID", d.NodeID, 256)
	if d.Allocatable != nil {
		check.NilOrAtLeast(c, "allocatable.count", d.Allocatable.Count, 0)
	}
	c.That("", d.TopologyKeys, sets.New(d.TopologyKeys...).Len() == len(d.TopologyKeys), "may not repeat a topology key")
	for _, key := range d.TopologyKeys {
		c.Is("", key, content.IsLabelKey)
	}
}
