package control

import (
	"iter"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// A View is the cluster at one revision and one instant. It includes all of the controller's own
// earlier writes. Read it with store.Get, List, Find and Matching; it remembers what was read.
type View struct {
	snapshot *store.Snapshot
	catalog  *registry.Catalog
	now      time.Time
	failure  error
	memory   *Memory

	reads []store.Query
	wake  time.Time
}

// NewView returns a view of a snapshot. failure is what LastFailure will return.
func NewView(snapshot *store.Snapshot, catalog *registry.Catalog, now time.Time, failure error) *View {
	return &View{snapshot: snapshot, catalog: catalog, now: now, failure: failure}
}

// Select implements store.Reader.
func (v *View) Select(q store.Query) iter.Seq[*store.Item] {
	v.reads = append(v.reads, q)
	return v.snapshot.Select(q)
}

// Rarest implements store.Reader.
func (v *View) Rarest(q store.Query, terms []store.Term) store.Term {
	return v.snapshot.Rarest(q, terms)
}

// Schema implements store.Reader.
func (v *View) Schema() *store.Schema { return v.snapshot.Schema() }

// Get returns the item at a key, or nil.
func (v *View) Get(key store.Key) *store.Item {
	v.reads = append(v.reads, key.Query())
	return v.snapshot.Get(key)
}

// Unwatched returns the same state, for reads whose later changes need not wake the controller.
func (v *View) Unwatched() *store.Snapshot { return v.snapshot }

// Catalog returns all the resources that are served.
func (v *View) Catalog() *registry.Catalog {
	v.reads = append(v.reads, store.Query{Resource: registry.Definitions})
	return v.catalog
}

// Kind returns the resource of a kind, or nil if there is none yet.
func (v *View) Kind(kind schema.GroupKind) *registry.Resource {
	resource := v.catalog.Kind(kind)
	if resource == nil {
		v.Catalog()
	}
	return resource
}

// Now returns the time.
func (v *View) Now() time.Time { return v.now }

// Stamp returns the time as objects hold it, in whole seconds.
func (v *View) Stamp() metav1.Time { return metav1.NewTime(v.now.Truncate(time.Second)) }

// Reached reports whether t has come. If not, the controller is called again when it does.
func (v *View) Reached(t time.Time) bool {
	if !v.now.Before(t) {
		return true
	}
	if v.wake.IsZero() || t.Before(v.wake) {
		v.wake = t
	}
	return false
}

// Awaited returns the earliest time that Reached has said no to, or zero.
func (v *View) Awaited() time.Time { return v.wake }

// LastFailure returns the error that stopped the previous plan for this object, or nil. A
// controller can report it in a status, and should list that write before the one that failed.
func (v *View) LastFailure() error { return v.failure }

// Owned returns the objects of type T whose controller is owner.
func Owned[T store.Object](v store.Reader, owner store.Object) (owned []T) {
	for _, obj := range store.Find[T](v, owner.GetNamespace(), store.Owner(owner.GetUID())) {
		if metav1.IsControlledBy(obj, owner) {
			owned = append(owned, obj)
		}
	}
	return owned
}
