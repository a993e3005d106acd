// Package ownership records who set each field of an object, in its
// metadata.managedFields, and merges server-side applies.
//
// An update takes the fields that it changes from their owners. An apply lists
// the fields that its manager wants: changing another manager's field is a
// conflict, and a field that nobody wants any more is removed.
//
// The managedfields library defines the behaviour, and handles every unusual
// write. It parses, validates and re-encodes everything on each call, so common
// writes take a shortcut to the same result (update.go, apply.go): find what
// changed (diff.go), then edit the encoded entries (fieldset.go).
//
// The times and field sets inside entries are immutable, and objects share them.
package ownership

import (
	"fmt"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
	config Config
	load   func() (*engines, error)
}

type engines struct {
	shortcut *shortcut
	library  *managedfields.FieldManager
}

// NewManager returns a Manager that loads its schema on first use.
func NewManager(config Config) *Manager {
	m := &Manager{config: config}
	m.load = sync.OnceValues(m.config.engines)
	return m
}

func (c *Config) engines() (*engines, error) {
	load := c.Types
	if load == nil {
		load = builtinTypes
	}
	types, err := load()
	e := &engines{}
	if err == nil {
		e.shortcut, err = newShortcut(c, types)
	}
	if err == nil {
		e.library, err = newLibrary(c, types)
	}
	if err != nil {
		return nil, fmt.Errorf("load the schema of %s: %w", c.Kind.Kind, err)
	}
	return e, nil
}

// Update sets the managedFields of obj, giving manager the fields in which obj
// differs from old. On create, old is nil. As in stock Kubernetes, a failure
// doesn't stop the write: obj keeps the entries of old.
func (m *Manager) Update(old, obj runtime.Object, manager string) {
	e, err := m.load()
	switch {
	case err != nil && old == nil:
		obj.(metav1.Object).SetManagedFields(nil)
	case err != nil:
		obj.(metav1.Object).SetManagedFields(old.(metav1.Object).GetManagedFields())
	case !e.shortcut.update(old, obj, manager):
		roundTimes(e.library.UpdateNoErrors(m.orEmpty(old), obj, manager))
	}
}

// Apply merges config into a copy of old, and returns it defaulted. On create, old is nil.
func (m *Manager) Apply(old runtime.Object, config *unstructured.Unstructured, manager string, force bool) (runtime.Object, error) {
	e, err := m.load()
	if err != nil {
		return nil, err
	}
	if obj := e.shortcut.apply(old, config, manager, force); obj != nil {
		return obj, nil
	}
	obj, err := e.library.Apply(m.orEmpty(old), config, manager, force)
	if err != nil {
		return nil, err
	}
	roundTimes(obj)
	return obj, nil
}

func (m *Manager) orEmpty(old runtime.Object) runtime.Object {
	if old == nil {
		return m.config.empty()
	}
	return old
}
