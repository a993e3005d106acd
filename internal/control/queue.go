package control

import (
	"time"

	"proa.dev/proa/internal/store"
)

// maxWorkers is how many of one controller's tasks run at once. Most of a step is waiting for an fsync.
const maxWorkers = 16

// A queue holds one controller's tasks. Runner.mu guards it.
type queue struct {
	Controller
	client  *Client
	tasks   map[store.Key]*task
	waiting []*task
	workers int
	stats   QueueStats
}

// A task is one controller's concern with one object. At most one of its steps runs at a time.
type task struct {
	queue *queue
	key   store.Key

	due      bool  // something has changed since its last step began
	busy     bool  // it is running, or resting after a costly step
	seen     int64 // the revision of its last view
	reads    []store.Query
	timer    *time.Timer
	failures int
	failure  error
	memory   Memory // only its running step touches this
}

func (q *queue) task(key store.Key) *task {
	t := q.tasks[key]
	if t == nil {
		t = &task{queue: q, key: key}
		q.tasks[key] = t
	}
	return t
}

func (q *queue) heeds(e *store.Event) bool { return q.ignores == nil || !q.ignores(e) }

// concerns reports whether e is news that should wake t.
func (t *task) concerns(e *store.Event) bool {
	return !t.due && e.Revision > t.seen && t.queue.heeds(e)
}

func (t *task) cancelTimer() {
	if t.timer != nil {
		t.timer.Stop()
		t.timer = nil
	}
}

// wake makes sure that t gets a step that begins after now.
func (r *Runner) wake(t *task) {
	if t.due {
		return
	}
	if t.due = true; !t.busy {
		r.enqueue(t)
	}
}

func (r *Runner) enqueue(t *task) {
	q := t.queue
	q.waiting = append(q.waiting, t)
	q.stats.Adds++
	if q.workers < maxWorkers && r.ctx.Err() == nil {
		q.workers++
		r.workers.Go(func() { r.work(q) })
	}
}

// work takes steps until the queue is empty, so an idle controller has no goroutine.
func (r *Runner) work(q *queue) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(q.waiting) > 0 && r.ctx.Err() == nil {
		t := q.waiting[0]
		q.waiting[0], q.waiting = nil, q.waiting[1:]
		snapshot := r.registry.Store.Snapshot()
		t.due, t.busy, t.seen = false, true, snapshot.Revision()
		t.cancelTimer()
		r.mu.Unlock()
		outcome := r.step(t, snapshot)
		r.mu.Lock()
		r.settle(t, outcome)
	}
	q.workers--
}

// Failed steps are retried after firstRetry, then at doubling intervals up to longestRetry.
const (
	firstRetry   = 5 * time.Millisecond
	longestRetry = 2 * time.Minute
)

// settle decides when t runs next.
func (r *Runner) settle(t *task, o outcome) {
	q := t.queue
	q.stats.Steps++
	q.stats.WorkSeconds += o.took.Seconds()
	switch {
	case o.err == nil:
		t.failures, t.failure = 0, nil
	case !isStale(o.err):
		t.failure = o.err
	}
	if o.err != nil {
		retry := time.Now().Add(min(firstRetry<<min(t.failures, 20), longestRetry))
		if o.wake.IsZero() || retry.Before(o.wake) {
			o.wake = retry
		}
		t.failures++
		q.stats.Retries++
	}
	// Each change to one of a ReplicaSet's 10,000 pods would have it look at them all. Resting in
	// proportion keeps such a task to a quarter of a core.
	if rest := 3 * o.planning; t.due && rest > 3*time.Millisecond {
		r.after(t, rest, func() { r.release(t, o.wake) })
		return
	}
	r.release(t, o.wake)
}

func (r *Runner) release(t *task, wake time.Time) {
	t.busy = false
	switch {
	case t.due:
		r.enqueue(t)
	case !wake.IsZero():
		r.after(t, time.Until(wake), func() { r.wake(t) })
	case len(t.reads) == 0:
		delete(t.queue.tasks, t.key) // only its own object can concern it, and that makes a new task
	}
}

// after calls f, holding the lock, unless t's timer is cancelled first.
func (r *Runner) after(t *task, delay time.Duration, f func()) {
	if r.ctx.Err() != nil {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(delay, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if t.timer == timer {
			t.timer = nil
			f()
		}
	})
	t.timer = timer
}
