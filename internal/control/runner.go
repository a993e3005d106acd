package control

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// A Runner runs controllers. It alone deals with watches, queues, retries and timers.
type Runner struct {
	registry *registry.Registry
	log      *slog.Logger
	queues   []*queue
	workers  sync.WaitGroup

	mu       sync.Mutex // guards all queues and tasks
	ctx      context.Context
	subjects map[store.Query][]*queue           // whose tasks are for these objects
	readers  map[store.Query]map[*task]struct{} // whose last plan read these
}

// NewRunner returns a runner of these controllers. events may be nil.
func NewRunner(reg *registry.Registry, events *Recorder, log *slog.Logger, controllers ...Controller) *Runner {
	r := &Runner{registry: reg, log: log, subjects: map[store.Query][]*queue{}, readers: map[store.Query]map[*task]struct{}{}}
	for _, c := range controllers {
		q := &queue{Controller: c, client: ControllerClient(reg, events, c.Name), tasks: map[store.Key]*task{}}
		if c.Account != "" {
			q.client = accountClient(reg, events, c.Account)
		}
		r.queues = append(r.queues, q)
		if c.subjects != nil {
			subjects := c.subjects(reg.Store.Snapshot().Schema())
			r.subjects[subjects] = append(r.subjects[subjects], q)
		}
	}
	return r
}

// Run runs the controllers until ctx ends or the store fails, and returns when no step is running. It may
// then be called again, and remembers nothing: another server may have run them meanwhile.
func (r *Runner) Run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	r.mu.Lock()
	r.ctx = ctx
	clear(r.readers)
	for _, q := range r.queues {
		q.tasks, q.waiting = map[store.Key]*task{}, nil
	}
	r.mu.Unlock()
	defer r.stop(cancel)
	for {
		if err := r.follow(ctx); !errors.Is(err, store.ErrTooSlow) {
			return err
		}
	}
}

func (r *Runner) stop(cancel func()) {
	r.mu.Lock()
	cancel()
	for _, q := range r.queues {
		for _, t := range q.tasks {
			t.cancelTimer()
		}
	}
	r.mu.Unlock()
	r.workers.Wait()
}

// follow gives every task a step, and then wakes those that each event concerns.
func (r *Runner) follow(ctx context.Context) error {
	snapshot, watch := r.registry.Store.ListAndWatch(store.Query{})
	defer watch.Stop()
	r.wakeAll(snapshot)
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-watch.Ready():
		}
		events, err := watch.Take()
		if err != nil {
			return err
		}
		r.dispatch(events)
	}
}

func (r *Runner) wakeAll(snapshot *store.Snapshot) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, q := range r.queues {
		for _, key := range q.Tasks(snapshot) {
			q.task(key)
		}
		for _, t := range q.tasks {
			r.wake(t)
		}
	}
}

func (r *Runner) dispatch(events []*store.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range events {
		for query := range e.Queries {
			for _, q := range r.subjects[query] {
				// A deleted subject always gets a step, which lets go of what its task holds.
				if t := q.tasks[e.Key()]; t == nil && q.heeds(e) || t != nil && (e.New == nil || t.concerns(e)) {
					r.wake(q.task(e.Key()))
				}
			}
			for t := range r.readers[query] {
				if t.concerns(e) {
					r.wake(t)
				}
			}
		}
	}
}

// A QueueStats describes one controller's work so far.
type QueueStats struct {
	Name          string
	Depth         int
	Adds, Retries uint64
	WorkSeconds   float64
	Steps         uint64
}

// Stats describes each controller's queue.
func (r *Runner) Stats() []QueueStats {
	r.mu.Lock()
	defer r.mu.Unlock()
	stats := make([]QueueStats, len(r.queues))
	for i, q := range r.queues {
		stats[i] = q.stats
		stats[i].Name, stats[i].Depth = q.Name, len(q.waiting)
	}
	return stats
}
