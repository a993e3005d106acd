package store

import (
	"errors"
	"sync"
)

// ErrTooSlow ends a watch whose reader has fallen further behind than the change log reaches.
var ErrTooSlow = errors.New("the watcher is not keeping up")

// A Watch queues the events that match a query. A writer never waits for it.
type Watch struct {
	store *Store
	query Query
	after int64
	ready chan struct{}

	mu     sync.Mutex
	queue  []*Event
	weight int
	err    error
}

// Watch returns the events that match q after a revision, or ErrCompacted.
func (s *Store) Watch(q Query, after int64) (*Watch, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	missed, err := s.log.since(q, after)
	if err != nil {
		return nil, err
	}
	w := s.watch(q, after)
	for _, e := range missed {
		w.push(e)
	}
	return w, nil
}

// ListAndWatch returns the current snapshot, and a watch of all that happens to q after it.
func (s *Store) ListAndWatch(q Query) (*Snapshot, *Watch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	snapshot := s.Snapshot()
	return snapshot, s.watch(q, snapshot.revision)
}

func (s *Store) watch(q Query, after int64) *Watch {
	w := &Watch{store: s, query: q, after: after, ready: make(chan struct{}, 1)}
	if s.failure != nil {
		w.end(s.failure)
		return w
	}
	if s.watches[q] == nil {
		s.watches[q] = map[*Watch]struct{}{}
	}
	s.watches[q][w] = struct{}{}
	return w
}

// route hands each event to the watches that it matches, and touches no other: a pod's update
// wakes one node's watch, not five thousand.
func (s *Store) route(events []*Event) {
	for _, e := range events {
		for q := range e.Queries {
			for w := range s.watches[q] {
				w.push(e)
			}
		}
	}
}

// fail ends every watch, and those to come.
func (s *Store) fail(err error) {
	s.failure = err
	s.endWatches(err)
}

func (s *Store) endWatches(err error) {
	for _, watches := range s.watches {
		for w := range watches {
			w.end(err)
		}
	}
}

func (w *Watch) push(e *Event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err != nil || e.Revision <= w.after {
		return
	}
	w.queue = append(w.queue, e)
	if w.weight += e.weight(); w.weight > burstWeight {
		w.queue, w.err = nil, ErrTooSlow
	}
	if len(w.queue) <= 1 {
		w.signal()
	}
}

func (w *Watch) end(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.queue, w.err = nil, err
	w.signal()
}

func (w *Watch) signal() {
	select {
	case w.ready <- struct{}{}:
	default:
	}
}

// Ready receives when Take may have something to return.
func (w *Watch) Ready() <-chan struct{} { return w.ready }

// Take returns the queued events without waiting, or the reason that the watch has ended.
func (w *Watch) Take() ([]*Event, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	events := w.queue
	w.queue, w.weight = nil, 0
	return events, w.err
}

// Drain is Take, and also returns a revision up to which no other event matches: a bookmark.
func (w *Watch) Drain() (events []*Event, revision int64, err error) {
	w.store.mu.Lock()
	defer w.store.mu.Unlock()
	events, err = w.Take()
	return events, max(w.after, w.store.Snapshot().revision), err
}

// Stop releases the watch.
func (w *Watch) Stop() {
	s := w.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if delete(s.watches[w.query], w); len(s.watches[w.query]) == 0 {
		delete(s.watches, w.query)
	}
}
