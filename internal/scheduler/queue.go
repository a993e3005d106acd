package scheduler

import (
	"cmp"
	"container/heap"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"proa.dev/proa/internal/scheduler/placement"
)

// An entry is a pod that has no node yet.
type entry struct {
	pod       *corev1.Pod
	turn      int64 // orders pods of one priority
	failures  int
	notBefore time.Time

	// An entry is in one line, or is parked, or is neither because it is being placed.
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
	ready, backingOff line
	parked            map[placement.Change]map[*entry]struct{}
	turns             int64
}

func newQueue() *queue {
	return &queue{
		ready: line{compare: func(a, b *entry) int {
			return cmp.Or(cmp.Compare(corev1helpers.PodPriority(b.pod), corev1helpers.PodPriority(a.pod)), cmp.Compare(a.turn, b.turn))
		}},
		backingOff: line{compare: func(a, b *entry) int { return a.notBefore.Compare(b.notBefore) }},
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
	if q.ready.Len() == 0 {
		return nil
	}
	return heap.Pop(&q.ready).(*entry)
}

// next returns when a back-off will end, or zero.
func (q *queue) next() time.Time {
	if q.backingOff.Len() == 0 {
		return time.Time{}
	}
	return q.backingOff.entries[0].notBefore
}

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
