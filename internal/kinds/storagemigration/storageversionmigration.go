// Package storagemigration defines the kinds of storagemigration.k8s.io.
package storagemigration

import (
	storagemigrationv1 "k8s.io/api/storagemigration/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

type migration = storagemigrationv1.StorageVersionMigration

// StorageVersionMigrations ask that every object of a resource be written again, in the current
// storage version and under the current encryption key.
var StorageVersionMigrations = registry.Define(registry.Kind[*migration]{
	Names:          registry.Names{Group: storagemigrationv1.GroupName, Version: "v1", Plural: "storageversionmigrations"},
	RequireVersion: true,
	Validate: func(c check.Check, m, old *migration) {
		c.Is("spec.resource.resource", m.Spec.Resource.Resource, validation.IsDNS1035Label)
		c.IfSet("spec.resource.group", m.Spec.Resource.Group, validation.IsDNS1123Subdomain)
		if old != nil {
			c.Unchanged("spec", m.Spec, old.Spec)
		}
	},
	Status: registry.BareStatus(func(m *migration) *storagemigrationv1.StorageVersionMigrationStatus { return &m.Status }, validateStatus),
	Columns: []registry.Column[*migration]{
		{Name: "Resource", Value: func(m *migration) any { return m.Spec.Resource.String() }},
		{Name: "Status", Value: state},
	},
})

const running, succeeded, failed = storagemigrationv1.MigrationRunning, storagemigrationv1.MigrationSucceeded, storagemigrationv1.MigrationFailed

func is(m *migration, condition storagemigrationv1.MigrationConditionType) bool {
	return meta.IsStatusConditionTrue(m.Status.Conditions, string(condition))
}

func validateStatus(c check.Check, m, old *migration) {
	if version := m.Status.ResourceVersion; old.Status.ResourceVersion != "" {
		c.Unchanged("status.resourceVersion", version, old.Status.ResourceVersion)
	} else if version != "" {
		_, err := resourceversion.CompareResourceVersion(version, version)
		c.That("status.resourceVersion", version, err == nil, "must be a positive integer")
	}
	c.Conditions("status.conditions", m.Status.Conditions)
	want := func(ok bool, why string) { c.That("status.conditions", field.OmitValueType{}, ok, why) }
	want(!is(m, succeeded) || !is(m, failed), "Succeeded and Failed cannot both be true")
	want(!is(m, running) || !is(m, succeeded) && !is(m, failed), "a migration that has ended cannot be Running")
	want((is(m, succeeded) || !is(old, succeeded)) && (is(m, failed) || !is(old, failed)), "Succeeded and Failed cannot be taken back")
}

func state(m *migration) any {
	for _, condition := range []storagemigrationv1.MigrationConditionType{succeeded, failed, running} {
		if is(m, condition) {
			return string(condition)
		}
	}
	return "Unknown"
}
