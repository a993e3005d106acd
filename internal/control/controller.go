// Package control runs controllers.
//
// A controller is a function from a consistent View to the Actions that it wants. It does no I/O,
// changes no input, and takes the time from its view. Reading subscribes: the Runner calls it again
// when anything that it read has changed, or when a time that it asked about has come. So there are
// no event handlers to write, no caches to wait for, and nothing to resync.
package control

import (
	"proa.dev/proa/internal/store"
)

// A Controller decides, for one object at a time, what should be written.
type Controller struct {
	// Name is as in stock's --controllers, less "-controller". Writes are made in this name.
	Name string
	// Account is the service account that stock writes as, where that is not Name and "-controller".
	Account string

	// subjects returns the objects that the controller has a task for. If nil, it has a single task.
	subjects func(*store.Schema) store.Query
	plan     func(*View, store.Key) []Action
	ignores  func(*store.Event) bool
}

// For returns a controller that plans for each object of type T.
func For[T store.Object](name string, plan func(*View, T) []Action) Controller {
	return Controller{Name: name, subjects: allOf[T], plan: func(v *View, key store.Key) []Action {
		if item := v.snapshot.Get(key); item != nil {
			return plan(v, item.Object.(T))
		}
		return nil
	}}
}

// ForName is For, but plan is called once more after an object is gone.
func ForName[T store.Object](name string, plan func(v *View, namespace, name string) []Action) Controller {
	return Controller{Name: name, subjects: allOf[T], plan: func(v *View, key store.Key) []Action {
		return plan(v, key.Namespace, key.Name)
	}}
}

// ForAll returns a controller that plans for each stored object, whatever its kind.
func ForAll(name string, plan func(*View, *store.Item) []Action) Controller {
	everything := func(*store.Schema) store.Query { return store.Query{} }
	return Controller{Name: name, subjects: everything, plan: func(v *View, key store.Key) []Action {
		if item := v.snapshot.Get(key); item != nil {
			return plan(v, item)
		}
		return nil
	}}
}

// Single returns a controller with one task, for a decision about the whole cluster.
func Single(name string, plan func(*View) []Action) Controller {
	return Controller{Name: name, plan: func(v *View, _ store.Key) []Action { return plan(v) }}
}

// As returns c with that Account.
func (c Controller) As(account string) Controller {
	c.Account = account
	return c
}

// Ignoring returns c, not woken by the events that ignore says can't change its decisions. It is
// only for speed. ignore sees events of every kind that c reads, and must be quick.
func (c Controller) Ignoring(ignore func(*store.Event) bool) Controller {
	c.ignores = ignore
	return c
}

func allOf[T store.Object](schema *store.Schema) store.Query {
	return store.Query{Resource: store.ResourceOf[T](schema)}
}

// Tasks returns the keys that c plans for, given a snapshot.
func (c Controller) Tasks(snapshot *store.Snapshot) (keys []store.Key) {
	if c.subjects == nil {
		return []store.Key{{}}
	}
	for item := range snapshot.Select(c.subjects(snapshot.Schema())) {
		keys = append(keys, item.Key)
	}
	return keys
}

// Plan returns what c wants for one of its tasks.
func (c Controller) Plan(v *View, key store.Key) []Action { return c.plan(v, key) }
