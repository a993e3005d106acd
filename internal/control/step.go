package control

import (
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"time"

	"proa.dev/proa/internal/store"
)

// An outcome is how a step went.
type outcome struct {
	err            error
	wake           time.Time // when the plan asked to be made again, or zero
	planning, took time.Duration
}

// step plans for t and acts on the plan. Writes are visible before they return, so the next step's
// snapshot has them: no controller creates a pod twice for want of seeing the first.
func (r *Runner) step(t *task, snapshot *store.Snapshot) outcome {
	q, start := t.queue, time.Now()
	v := NewView(snapshot, r.registry.Catalog(), start, t.failure).Remembering(&t.memory)
	var actions []Action
	err := Protect(func() error { actions = q.plan(v, t.key); return nil })
	planning := time.Since(start)
	if q.subjects != nil && snapshot.Get(t.key) == nil {
		v.reads = nil
	}
	r.subscribe(t, v)
	if err == nil {
		err = Protect(func() error { return q.client.Do(r.ctx, actions...) })
	}
	if err != nil && !isStale(err) && r.ctx.Err() == nil {
		r.log.Warn("a controller will try again", "controller", q.Name, "object", t.key.String(), Cause(err))
	}
	return outcome{err, v.wake, planning, time.Since(start)}
}

// subscribe makes changes to what v has read wake t.
func (r *Runner) subscribe(t *task, v *View) {
	if slices.Equal(t.reads, v.reads) {
		return
	}
	r.mu.Lock()
	for _, q := range t.reads {
		if delete(r.readers[q], t); len(r.readers[q]) == 0 {
			delete(r.readers, q)
		}
	}
	t.reads = v.reads
	for _, q := range t.reads {
		if r.readers[q] == nil {
			r.readers[q] = map[*task]struct{}{}
		}
		r.readers[q][t] = struct{}{}
	}
	r.mu.Unlock()

	// Events since the view was taken may have been dispatched before the subscription was in place.
	missed, err := r.registry.Store.Changes(store.Query{}, v.snapshot.Revision())
	if err == nil && len(missed) == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil || slices.ContainsFunc(missed, func(e *store.Event) bool { return r.reads(t, e) && t.concerns(e) }) {
		r.wake(t)
	}
}

func (r *Runner) reads(t *task, e *store.Event) bool {
	for q := range e.Queries {
		if _, found := r.readers[q][t]; found {
			return true
		}
	}
	return false
}

// Cause returns a failed write's error for the log. If any part of it has a form for logs, as a webhook's refusal does,
// that stands for the whole.
func Cause(err error) slog.Attr {
	var discreet slog.LogValuer
	if errors.As(err, &discreet) {
		return slog.Any("error", discreet)
	}
	return slog.Any("error", err)
}

// Protect turns a panic into an error, so that one odd object can't stop the cluster.
func Protect(f func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v\n%s", p, debug.Stack())
		}
	}()
	return f()
}
