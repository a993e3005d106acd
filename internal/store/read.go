package store

import (
	"iter"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/labels"
)

// A Reader is a Snapshot, or a controller's view of one. What it returns is shared: copy before changing.
type Reader interface {
	Select(Query) iter.Seq[*Item]
	Rarest(Query, []Term) Term
	Schema() *Schema
}

// Get returns the object of type T with that name, or nil. Cluster-scoped objects have namespace "".
func Get[T Object](r Reader, namespace, name string) (obj T) {
	if name == "" {
		return obj
	}
	for item := range r.Select(Query{Resource: ResourceOf[T](r.Schema()), Namespace: namespace, Name: name}) {
		obj = item.Object.(T)
	}
	return obj
}

// List returns the objects of type T in a namespace, or in all if it is "", sorted by name.
func List[T Object](r Reader, namespace string) []T { return Find[T](r, namespace, Term{}) }

// Find is List for the objects of which term is true.
func Find[T Object](r Reader, namespace string, term Term) (objects []T) {
	for item := range r.Select(Query{Resource: ResourceOf[T](r.Schema()), Namespace: namespace, Term: term}) {
		objects = append(objects, item.Object.(T))
	}
	return objects
}

// Matching is List for the objects whose labels match selector.
func Matching[T Object](r Reader, namespace string, selector labels.Selector) (objects []T) {
	if _, selectable := selector.Requirements(); !selectable {
		return nil
	}
	q := Query{Resource: ResourceOf[T](r.Schema()), Namespace: namespace}
	q.Term = r.Rarest(q, LabelTerms(selector))
	for item := range r.Select(q) {
		if selector.Matches(item) {
			objects = append(objects, item.Object.(T))
		}
	}
	return objects
}

// A Memo holds a value computed from some resources, and computes it again when they have changed.
// Unlike a cache that a watch fills, it is never stale: a write is in effect once it returns.
type Memo[V any] struct {
	resources []string
	compute   func(*Snapshot) V
	computing sync.Mutex
	last      atomic.Pointer[memoised[V]]
}

type memoised[V any] struct {
	revision int64
	value    V
}

// NewMemo returns a Memo of compute, which reads only those resources and is never called concurrently.
func NewMemo[V any](compute func(*Snapshot) V, resources ...string) *Memo[V] {
	return &Memo[V]{resources: slices.Clone(resources), compute: compute}
}

// Get returns the value as of s, or as of a later snapshot.
func (m *Memo[V]) Get(s *Snapshot) V {
	var revision int64
	for _, resource := range m.resources {
		revision = max(revision, s.Changed(resource))
	}
	if last := m.last.Load(); last != nil && last.revision >= revision {
		return last.value
	}
	m.computing.Lock()
	defer m.computing.Unlock()
	last := m.last.Load()
	if last == nil || last.revision < revision {
		last = &memoised[V]{revision, m.compute(s)}
		m.last.Store(last)
	}
	return last.value
}
