package scheduler

import (
	"cmp"
	"container/heap"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"proa.dev/proa/internal/scheduler/placement"
)

// An entry is a pod that has no node yet.
type entry struct {
	pod       *corev1.Pod
	priority  int32
	turn      int64 // orders pods of one priority
	failures  int
	notBefore time.Time
	place     *placement.Placement // where it is assumed to be, or nil
	deadline  time.Time            // for its claims to be ready there

	// An entry is in at most one line. It is in none while it is parked with no deadline, or being written.
	line     *line
	position int
	awaits   placement.Change
	parked   bool

	writing bool // a write about the pod is under way; the next must not overtake it
	skipped bool // its turn came while it was writing
}

// A queue holds the pods that are ready to be tried, those that are backing off, and those that are
// parked until something changes.
type queue struct {
	ready, backingOff, expiring line
	parked                      map[placement.Change]map[*entry]struct{}
	turns                       int64
}

func newQueue() *queue {
	return &queue{
		ready: line{compare: func(a, b *entry) int {
			return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(a.turn, b.turn))
		}},
		backingOff: line{compare: func(a, b *entry) int { return a.notBefore.Compare(b.notBefore) }},
		expiring:   line{compare: func(a, b *entry) int { return a.deadline.Compare(b.deadline) }},
		parked:     map[placement.Change]map[*entry]struct{}{},
	}
}

// push puts e behind the other pods of its priority, once it has backed off.
func (q *queue) push(e *entry, now time.Time) {
	q.remove(e)
	if e.notBefore.After(now) {
		heap.Push(&q.backingOff, e)
		return
	}
	q.turns++
	e.turn = q.turns
	heap.Push(&q.ready, e)
}

// pop returns the most important pod that is ready, or nil.
func (q *queue) pop(now time.Time) *entry {
	for q.backingOff.Len() > 0 && !q.backingOff.entries[0].notBefore.After(now) {
		q.push(q.backingOff.entries[0], now)
	}
	for q.expiring.Len() > 0 && !q.expiring.entries[0].deadline.After(now) {
		q.push(q.expiring.entries[0], now)
	}
	if q.ready.Len() == 0 {
		return nil
	}
	return heap.Pop(&q.ready).(*entry)
}

// next returns when time alone will make a pod ready, or zero.
func (q *queue) next() (at time.Time) {
	if q.backingOff.Len() > 0 {
		at = q.backingOff.entries[0].notBefore
	}
	if q.expiring.Len() > 0 && (at.IsZero() || q.expiring.entries[0].deadline.Before(at)) {
		at = q.expiring.entries[0].deadline
	}
	return at
}

// expire makes a parked pod ready at its deadline, if nothing has woken it by then.
func (q *queue) expire(e *entry) { heap.Push(&q.expiring, e) }

func (q *queue) park(e *entry, until placement.Change) {
	q.remove(e)
	if q.parked[until] == nil {
		q.parked[until] = map[*entry]struct{}{}
	}
	e.parked, e.awaits, q.parked[until][e] = true, until, struct{}{}
}

// wake pushes the pods that were waiting for any part of change, in the order that they had.
func (q *queue) wake(change placement.Change, now time.Time) {
	var woken []*entry
	for awaited, entries := range q.parked {
		if awaited&change != 0 {
			woken = slices.AppendSeq(woken, maps.Keys(entries))
		}
	}
	slices.SortFunc(woken, q.ready.compare)
	for _, e := range woken {
		q.push(e, now)
	}
}

func (q *queue) remove(e *entry) {
	if e.line != nil {
		heap.Remove(e.line, e.position)
	}
	if e.parked {
		delete(q.parked[e.awaits], e)
		e.parked = false
	}
}

// backOff keeps a pod that fails again and again from taking the others' time.
func (e *entry) backOff(now time.Time, longest time.Duration) {
	e.notBefore = now.Add(min(10*time.Millisecond<<min(e.failures, 16), longest))
	e.failures++
}

// A line is a heap of entries.
type line struct {
	entries []*entry
	compare func(a, b *entry) int
}

func (l *line) Len() int           { return len(l.entries) }
func (l *line) Less(i, j int) bool { return l.compare(l.entries[i], l.entries[j]) < 0 }

func (l *line) Swap(i, j int) {
	l.entries[i], l.entries[j] = l.entries[j], l.entries[i]
	l.entries[i].position, l.entries[j].position = i, j
}

func (l *line) Push(x any) {
	e := x.(*entry)
	e.line, e.position = l, len(l.entries)
	l.entries = append(l.entries, e)
}

func (l *line) Pop() any {
	last := len(l.entries) - 1
	e := l.entries[last]
	l.entries, e.line = slices.Delete(l.entries, last, last+1), nil
	return e
}
