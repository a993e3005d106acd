package store

import (
	"cmp"
	"sync"
)

// An Event is one write. Old is nil for a create, and New for a delete.
type Event struct {
	Revision int64
	Old, New *Item

	departure sync.Once
	departed  *Item
}

// Key names the object that changed.
func (e *Event) Key() Key { return cmp.Or(e.New, e.Old).Key }

// Departed returns Old at this event's revision. It is what a watcher is shown when an object is
// deleted or leaves its selector, so that it resumes from the right place.
func (e *Event) Departed() *Item {
	e.departure.Do(func() {
		e.departed = &Item{Key: e.Old.Key, Object: ShallowCopy(e.Old.Object), path: e.Old.path, terms: e.Old.terms}
		e.departed.setRevision(e.Revision)
	})
	return e.departed
}

// Queries yields, once each, every query whose result the event may have changed.
func (e *Event) Queries(yield func(Query) bool) {
	key := e.Key()
	scopes := func(term Term) bool {
		return yield(Query{Term: term}) && yield(Query{Resource: key.Resource, Term: term}) &&
			(key.Namespace == "" || yield(Query{Resource: key.Resource, Namespace: key.Namespace, Term: term}))
	}
	if !yield(key.Query()) || !scopes(Term{}) {
		return
	}
	var is []Term
	if e.New != nil {
		is = e.New.terms
	}
	for _, term := range is {
		if !scopes(term) {
			return
		}
	}
	if e.Old != nil {
		for _, term := range e.Old.terms {
			if !hasTerm(is, term) && !scopes(term) {
				return
			}
		}
	}
}

func (e *Event) matches(q Query) bool {
	if q.Resource != "" && q.Resource != e.Key().Resource {
		return false
	}
	for candidate := range e.Queries {
		if candidate == q {
			return true
		}
	}
	return false
}

// weight estimates the memory that keeping the event holds on to. New is not counted: it is either
// still current, or the Old of a later event.
func (e *Event) weight() int {
	const overhead, decodedPerStoredByte = 256, 3
	if e.Old == nil {
		return overhead
	}
	return overhead + decodedPerStoredByte*e.Old.size
}
