package store

import (
	"errors"
	"slices"
	"sort"
	"time"
)

// ErrCompacted says that the change log no longer reaches back to a revision. The reader must list again.
var ErrCompacted = errors.New("too old resource version")

// The log keeps logWeight bytes of history, and up to burstWeight for events younger than burstAge,
// so that a client can still list and then watch while the cluster is at its busiest.
const (
	logWeight   = 8 << 20
	burstWeight = 32 << 20
	burstAge    = time.Minute
)

// watchersLag is how many events later an item drops what was encoded for its watchers. Kept, that would
// be a third of the memory of every pod that a node watches.
const watchersLag = 2048

// A changeLog holds the latest events, oldest first.
type changeLog struct {
	entries []logEntry
	weight  int
	start   int64            // the revision at which the store opened
	dropped map[string]int64 // by resource, its last dropped event: a quiet resource's history stays whole
}

type logEntry struct {
	*Event
	at time.Time
}

func newChangeLog(start int64) changeLog { return changeLog{start: start, dropped: map[string]int64{}} }

func (l *changeLog) append(events []*Event) {
	now := time.Now()
	for _, e := range events {
		l.entries = append(l.entries, logEntry{e, now})
		l.weight += e.weight()
		if i := len(l.entries) - watchersLag; i >= 0 && l.entries[i].New != nil {
			l.entries[i].New.encodings.Store(nil)
		}
	}
	for l.weight > burstWeight || l.weight > logWeight && now.Sub(l.entries[0].at) > burstAge {
		oldest := l.entries[0]
		l.entries[0], l.entries = logEntry{}, l.entries[1:]
		l.weight -= oldest.weight()
		l.dropped[oldest.Key().Resource], l.dropped[""] = oldest.Revision, oldest.Revision
	}
}

// since returns the events after a revision that match q.
func (l *changeLog) since(q Query, revision int64) (events []*Event, err error) {
	if revision < max(l.start, l.dropped[q.Resource]) {
		return nil, ErrCompacted
	}
	first := sort.Search(len(l.entries), func(i int) bool { return l.entries[i].Revision > revision })
	for _, entry := range l.entries[first:] {
		if entry.matches(q) {
			events = append(events, entry.Event)
		}
	}
	return events, nil
}

// Changes returns the events after a revision that match q.
func (s *Store) Changes(q Query, after int64) ([]*Event, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.since(q, after)
}

// At returns a snapshot in which the objects of q's resource and namespace are as they were at an
// earlier revision. It undoes the events since, so paging through a list pins nothing in memory.
func (s *Store) At(q Query, revision int64) (*Snapshot, error) {
	s.mu.Lock()
	current := s.Snapshot()
	events, err := s.log.since(Query{Resource: q.Resource, Namespace: q.Namespace}, revision)
	s.mu.Unlock()
	if err != nil {
		return nil, err
	}
	past := current.draft()
	past.revision = min(revision, current.revision)
	for _, e := range slices.Backward(events) {
		past.replace(e.New, e.Old, e.Revision)
	}
	return past, nil
}
