package member

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/go-logr/logr"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/store"
)

// A Fleet keeps in touch with every Cluster of a federation, and writes their status.
type Fleet struct {
	hub      *control.Client
	log      *slog.Logger
	interval time.Duration

	mu          sync.RWMutex
	states      map[string]State
	subscribers []func(Change)
}

// A State is what the probes say of a member. The zero State is that of one that they have yet to judge.
type State struct {
	Member          *Member   // nil unless it answers
	Lost            time.Time // since when it has not, or zero
	Reason, Message string    // why not
}

// NewFleet returns a fleet that probes each member at an interval. It does nothing until Run.
func NewFleet(hub *control.Client, log *slog.Logger, interval time.Duration) *Fleet {
	return &Fleet{hub: hub, log: log, interval: interval, states: map[string]State{}}
}

// Subscribe has changed called for every Change from now on, from any goroutine. It must not block.
func (f *Fleet) Subscribe(changed func(Change)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.subscribers = append(f.subscribers, changed)
}

// State returns the state of the Cluster with that name.
func (f *Fleet) State(cluster string) State {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.states[cluster]
}

func (f *Fleet) notify(c Change) {
	f.mu.RLock()
	subscribers := f.subscribers
	f.mu.RUnlock()
	for _, changed := range subscribers {
		changed(c)
	}
}

func (f *Fleet) publish(cluster string, s State) {
	f.mu.Lock()
	if f.states[cluster] = s; s == (State{}) {
		delete(f.states, cluster)
	}
	f.mu.Unlock()
	f.notify(Change{Cluster: cluster})
}

// Run runs a prober for each Cluster, until ctx ends or the store fails.
func (f *Fleet) Run(ctx context.Context) error {
	ctx = logr.NewContext(ctx, logr.Discard()) // client-go logs errors that it also returns
	probers := map[string]*prober{}
	defer func() {
		for _, p := range probers {
			p.stop()
		}
	}()
	for {
		if err := f.follow(ctx, probers); !errors.Is(err, store.ErrTooSlow) {
			return err
		}
	}
}

func (f *Fleet) follow(ctx context.Context, probers map[string]*prober) error {
	hub := f.hub.Registry.Store
	_, clusters := hub.ListAndWatch(store.Query{Resource: store.ResourceOf[*api.Cluster](hub.Snapshot().Schema())})
	defer clusters.Stop()
	for {
		snapshot := hub.Snapshot()
		for name, p := range probers {
			if cluster := store.Get[*api.Cluster](snapshot, "", name); cluster == nil || cluster.UID != p.uid {
				p.stop()
				delete(probers, name)
				f.publish(name, State{})
			}
		}
		for _, cluster := range store.List[*api.Cluster](snapshot, "") {
			if probers[cluster.Name] == nil {
				probers[cluster.Name] = f.startProber(ctx, cluster)
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-clusters.Ready():
		}
		if _, err := clusters.Take(); err != nil {
			return err
		}
	}
}
