package federation

import (
	"context"
	"sync"
	"time"

	"proa.dev/proa/internal/store"
)

// maxWorkers is how many steps run at once. Most of a step is waiting for an fsync.
const maxWorkers = 64

// A queue runs steps, one at a time for each object. It is not control's runner, which is woken by the
// hub's store alone. It has two lanes, so that a user's change passes the reports of what members are doing,
// and under load many of those become one.
type queue struct {
	ctx     context.Context
	step    func(*task, []outcome) rest
	running sync.WaitGroup

	mu      sync.Mutex
	tasks   map[store.Key]*task
	lanes   [2][]*task
	workers int
	turn    int
}

type lane int

const (
	fast lane = iota
	slow
)

// A task is the sync of one object.
type task struct {
	key    store.Key
	memory // only its running step touches this

	due       [2]bool // by lane
	busy      bool
	outcomes  []outcome
	placement string
	timer     *time.Timer
	wakeAt    time.Time
}

// A rest is how a step leaves its task.
type rest struct {
	until     time.Time // or zero
	placement string    // that it goes by
	done      bool      // there is nothing to remember
}

func (q *queue) task(key store.Key) *task {
	if q.tasks[key] == nil {
		q.tasks[key] = &task{key: key}
	}
	return q.tasks[key]
}

// wake makes sure that these objects get a step that begins after now.
func (q *queue) wake(keys ...store.Key) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, key := range keys {
		q.enqueue(q.task(key), fast)
	}
}

// wakeLater is wake for those that have a task, after a delay and in the slow lane.
func (q *queue) wakeLater(delay time.Duration, keys ...store.Key) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, key := range keys {
		if t := q.tasks[key]; t != nil {
			q.schedule(t, time.Now().Add(delay))
		}
	}
}

// wakeAll wakes the tasks that pass a test, in the slow lane.
func (q *queue) wakeAll(test func(*task) bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, t := range q.tasks {
		if test(t) {
			q.enqueue(t, slow)
		}
	}
}

// deliver gives a task the outcome of an order, and wakes it after a delay in which more may come.
func (q *queue) deliver(t *task, o outcome, delay time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if t.outcomes = append(t.outcomes, o); delay == 0 {
		q.enqueue(t, fast)
	} else {
		q.schedule(t, time.Now().Add(delay))
	}
}

func (q *queue) enqueue(t *task, l lane) {
	if !t.due[fast] && !t.due[l] {
		if t.due[l] = true; !t.busy {
			q.push(t, l)
		}
	}
}

func (q *queue) push(t *task, l lane) {
	if q.lanes[l] = append(q.lanes[l], t); q.workers < maxWorkers && q.ctx.Err() == nil {
		q.workers++
		q.running.Go(q.work)
	}
}

// schedule keeps only the earliest time. The step that it leads to asks for the others again.
func (q *queue) schedule(t *task, at time.Time) {
	if q.ctx.Err() != nil || !t.wakeAt.IsZero() && !at.Before(t.wakeAt) {
		return
	}
	if t.wakeAt = at; t.timer != nil {
		t.timer.Reset(time.Until(at))
		return
	}
	t.timer = time.AfterFunc(time.Until(at), func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if t.wakeAt = (time.Time{}); q.tasks[t.key] == t {
			q.enqueue(t, slow)
		}
	})
}

// pop returns the next task, or nil. The slow lane gets some turns, however full the other is.
func (q *queue) pop() *task {
	const fastPerSlow = 16
	for len(q.lanes[fast])+len(q.lanes[slow]) > 0 {
		l := fast
		if q.turn++; len(q.lanes[slow]) > 0 && (len(q.lanes[fast]) == 0 || q.turn%fastPerSlow == 0) {
			l = slow
		}
		t := q.lanes[l][0]
		if q.lanes[l][0], q.lanes[l] = nil, q.lanes[l][1:]; t.due[l] && !t.busy { // else the other lane had it first
			return t
		}
	}
	return nil
}

func (q *queue) work() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for t := q.pop(); t != nil && q.ctx.Err() == nil; t = q.pop() {
		outcomes := t.outcomes
		t.due, t.busy, t.outcomes = [2]bool{}, true, nil
		q.mu.Unlock()
		r := q.step(t, outcomes)
		q.mu.Lock()
		t.busy, t.placement = false, r.placement
		switch {
		case t.due[fast]:
			q.push(t, fast)
		case t.due[slow]:
			q.push(t, slow)
		case !r.until.IsZero():
			q.schedule(t, r.until)
		case r.done:
			delete(q.tasks, t.key)
		}
	}
	q.workers--
}

// backlog returns how many steps are running or waiting for their turn.
func (q *queue) backlog() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.workers + len(q.lanes[fast]) + len(q.lanes[slow])
}

// wait returns when no step is running. The queue's context must have ended.
func (q *queue) wait() {
	q.mu.Lock()
	for _, t := range q.tasks {
		if t.timer != nil {
			t.timer.Stop()
		}
	}
	q.mu.Unlock()
	q.running.Wait()
}
