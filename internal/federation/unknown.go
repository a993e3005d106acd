package federation

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/federation/member"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// A census reports, on each Cluster, the copies there that no Assignment accounts for. It does nothing else
// about them: a hub that has been restored or emptied is the one that is missing something.
type census struct {
	hub   *control.Client
	fleet *member.Fleet
	index *index
	news  chan struct{}

	mu    sync.Mutex
	stale map[string]bool
}

func newCensus(hub *control.Client, fleet *member.Fleet, index *index) *census {
	c := &census{hub: hub, fleet: fleet, index: index, news: make(chan struct{}, 1), stale: map[string]bool{}}
	fleet.Subscribe(func(change member.Change) {
		if m := fleet.State(change.Cluster).Member; m != nil && change.Resource == "" {
			m.Enqueue(m.Survey)
		}
		c.recount(change.Cluster)
	})
	return c
}

func (c *census) recount(cluster string) {
	c.mu.Lock()
	c.stale[cluster] = true
	c.mu.Unlock()
	select {
	case c.news <- struct{}{}:
	default:
	}
}

// run rests between rounds, in proportion to what they cost.
func (c *census) run(ctx context.Context) {
	for rest := time.Second; ; {
		select {
		case <-ctx.Done():
			return
		case <-c.news:
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(rest):
		}
		c.mu.Lock()
		stale, began := c.stale, time.Now()
		c.stale = map[string]bool{}
		c.mu.Unlock()
		for name := range stale {
			if c.count(ctx, name) != nil {
				c.recount(name)
			}
		}
		rest = min(time.Second+50*time.Since(began), time.Minute)
	}
}

func (c *census) count(ctx context.Context, name string) error {
	m := c.fleet.State(name).Member
	if m == nil {
		return nil
	}
	cluster := store.Get[*api.Cluster](c.hub.Registry.Store.Snapshot(), "", name)
	if cluster == nil {
		return nil
	}
	var unknown []string
	for key, found := range m.Copies() {
		entry := c.index.ledger(key).Copy(name)
		if found.Origin != "" && !found.Terminating && (entry == nil || entry.State == api.Conflict) {
			unknown = append(unknown, key.String())
		}
	}
	slices.Sort(unknown)
	return c.hub.Do(ctx, control.UpdateStatus(cluster, func(cluster *api.Cluster) {
		if len(unknown) == 0 {
			meta.RemoveStatusCondition(&cluster.Status.Conditions, api.UnknownCopies)
			return
		}
		meta.SetStatusCondition(&cluster.Status.Conditions, metav1.Condition{
			Type: api.UnknownCopies, Status: metav1.ConditionTrue, Reason: "NotInAnyAssignment",
			Message: fmt.Sprintf("%d objects have the label %s but are not this hub's, and are left alone: %s", len(unknown), api.HubLabel, registry.FirstFew(unknown)),
		})
	}))
}
