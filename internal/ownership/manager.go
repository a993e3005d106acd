// Package ownership records who set each field of an object, in its
// metadata.managedFields, and merges server-side applies.
//
// An update takes the fields that it changes from their owners. An apply lists
// the fields that its manager wants: changing another manager's field is a
// conflict, and a field that nobody wants any more is removed.
//
// The managedfields library defines the behaviour, and handles every unusual
// write. It parses, validates and re-encodes everything on each call, so common
// writes take a shorter way to the same result: find what changed (diff.go),
// then edit the encoded entries (fieldset.go).
//
// The times and field sets inside entries are immutable, and objects share them.
package ownership

import (
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
)

// Config describes one place that takes writes: a kind or one of its subresources.
type Config struct {
	Kind        schema.GroupVersionKind
	Subresource string
	New         func() runtime.Object
	Default     func(runtime.Object) // may be nil

	// Only and Except limit the fields that writes here can own, because the
	// server resets the others. In Only, "*" stands for any item of a list.
	Only, Except [][]string

	// Types gives the schemas of a custom resource. It is nil for built-in kinds.
	Types func() (managedfields.TypeConverter, error)

	// Convert translates between the served versions of the kind, without
	// changing obj. It is nil if there is one version.
	Convert func(obj runtime.Object, to schema.GroupVersion) (runtime.Object, error)
}

// empty returns the object that a create starts from.
func (c *Config) empty() runtime.Object {
	obj := c.New()
	obj.GetObjectKind().SetGroupVersionKind(c.Kind)
	return obj
}

// Manager tracks field ownership for one Config. It is safe for concurrent use.
type Manager struct {
	config  Config
	library func() (*managedfields.FieldManager, error)
}

// NewManager returns a Manager that loads its schema on first use.
func NewManager(config Config) *Manager {
	m := &Manager{config: config}
	m.library = sync.OnceValues(func() (*managedfields.FieldManager, error) { return newLibrary(&m.config) })
	return m
}

// Update sets the managedFields of obj, giving manager the fields in which obj
// differs from old. On create, old is nil.
func (m *Manager) Update(old, obj runtime.Object, manager string) {
	if old == nil {
		old = m.config.empty()
	}
	if library, err := m.library(); err == nil {
		library.UpdateNoErrors(old, obj, manager)
	}
}

// Apply merges config into a copy of old, and returns it defaulted. On create, old is nil.
func (m *Manager) Apply(old runtime.Object, config *unstructured.Unstructured, manager string, force bool) (runtime.Object, error) {
	if old == nil {
		old = m.config.empty()
	}
	library, err := m.library()
	if err != nil {
		return nil, err
	}
	return library.Apply(old, config, manager, force)
}
