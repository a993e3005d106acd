package metrics

import (
	"context"
	"log/slog"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

const (
	freshFor = 5 * time.Second // a reading, or a failure, answers for this long
	patience = 5 * time.Second
	// A node reports CPU use since it was last asked. If that is over longestWindow ago, it is asked twice.
	shortestWindow, longestWindow = time.Second, time.Minute
)

// A Fetch asks one node.
type Fetch func(context.Context, *corev1.Node) (*stats.Summary, error)

// A Meter keeps the latest reading of each node that someone has asked about.
type Meter struct {
	stopping context.Context
	registry *registry.Registry
	fetch    Fetch
	log      *slog.Logger

	mu       sync.Mutex
	readings map[string]*reading
}

// A reading is one node's answer. Its other fields are set before done is closed.
type reading struct {
	done    chan struct{}
	summary *stats.Summary // nil if the node didn't answer
	at      time.Time
	window  time.Duration
}

// New returns a meter that asks no more once ctx ends.
func New(ctx context.Context, reg *registry.Registry, fetch Fetch, log *slog.Logger) *Meter {
	return &Meter{stopping: ctx, registry: reg, fetch: fetch, log: log, readings: map[string]*reading{}}
}

// read returns a reading that is fresh or under way.
func (m *Meter) read(name string) *reading {
	m.mu.Lock()
	defer m.mu.Unlock()
	last := m.readings[name]
	if last != nil && !last.isStale() {
		return last
	}
	node := store.Get[*corev1.Node](m.registry.Store.Snapshot(), "", name)
	if node == nil {
		return nil
	}
	r := &reading{done: make(chan struct{})}
	m.readings[name] = r
	go m.take(r, last, node)
	time.AfterFunc(longestWindow, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.readings[name] == r {
			delete(m.readings, name)
		}
	})
	return r
}

func (m *Meter) take(r, last *reading, node *corev1.Node) {
	defer close(r.done)
	ctx, cancel := context.WithTimeout(m.stopping, patience)
	defer cancel()
	summary, err := m.fetch(ctx, node)
	since := time.Now()
	if last != nil && last.summary != nil {
		since = last.at
	} else if err == nil {
		time.Sleep(shortestWindow)
		summary, err = m.fetch(ctx, node)
	}
	if r.at = time.Now(); err == nil {
		r.summary, r.window = summary, r.at.Sub(since).Round(time.Millisecond)
	} else if m.stopping.Err() == nil {
		m.log.Warn("a node did not report its usage", "node", node.Name, "error", err)
	}
}

func (r *reading) isStale() bool {
	select {
	case <-r.done:
		return time.Since(r.at) > freshFor
	default:
		return false
	}
}

// wait reports whether the node answered before ctx ended.
func (r *reading) wait(ctx context.Context) bool {
	select {
	case <-r.done:
		return r.summary != nil
	case <-ctx.Done():
		return false
	}
}
