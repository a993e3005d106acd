package federation

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/federation/member"
	"proa.dev/proa/internal/federation/placement"
	"proa.dev/proa/internal/store"
)

// A loop syncs every object of every kind. This file decides which of them a change wakes.
type loop struct {
	Timing
	hub    *control.Client
	id     string
	log    *slog.Logger
	fleet  *member.Fleet
	queue  *queue
	index  *index
	roster *store.Memo[[]enrolled]
	trust  trust
}

// enrolled is a Cluster with the digest of its labels.
type enrolled struct {
	*api.Cluster
	labels string
}

func rosterOf(hub *store.Snapshot) (roster []enrolled) {
	for _, cluster := range store.List[*api.Cluster](hub, "") {
		roster = append(roster, enrolled{cluster, digest([]byte(labels.Set(cluster.Labels).String()))})
	}
	return roster
}

// trust is since when the hub has believed that it is not the one that is cut off.
type trust struct {
	mu    sync.Mutex
	since time.Time // zero while most members are unreachable
}

// observe returns that time. A member's time to failover starts no earlier, so that the last to come back
// after an outage of the hub's is not taken to have been lost all along.
func (t *trust) observe(answering, members int, now time.Time) time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	if 2*answering < members {
		t.since = time.Time{}
	} else if t.since.IsZero() {
		t.since = now
	}
	return t.since
}

func (l *loop) run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	l.queue = &queue{ctx: ctx, tasks: map[store.Key]*task{}, step: func(t *task, outcomes []outcome) rest { return l.step(ctx, t, outcomes) }}
	defer l.queue.wait()
	defer cancel()
	for key := range l.index.ledgers { // no step runs yet
		l.queue.task(key)
	}
	l.fleet.Subscribe(l.memberChanged)
	for {
		if err := l.follow(ctx); !errors.Is(err, store.ErrTooSlow) {
			return err
		}
	}
}

// follow gives every object a step, and then wakes those that each of the hub's events concerns.
func (l *loop) follow(ctx context.Context) error {
	snapshot, watch := l.hub.Registry.Store.ListAndWatch(store.Query{})
	defer watch.Stop()
	l.queue.wakeAll(everyTask)
	for item := range snapshot.Select(store.Query{}) {
		if !neverSent(item.Key) {
			l.queue.wake(item.Key)
		}
	}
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
		for _, e := range events {
			l.hubChanged(e)
		}
	}
}

func everyTask(*task) bool { return true }

func (l *loop) hubChanged(e *store.Event) {
	key := e.Key()
	switch both := e.Old != nil && e.New != nil; key.Resource {
	case clusters:
		if !both || clusterChanged(e.Old.Object.(*api.Cluster), e.New.Object.(*api.Cluster)) {
			l.queue.wakeAll(everyTask)
		}
	case placements: // a task that is busy may be about to name it
		l.queue.wakeAll(func(t *task) bool { return t.busy || t.placement == key.Name })
	case namespaces:
		if both && placedOtherwise(e.Old, e.New) {
			l.queue.wakeAll(func(t *task) bool { return t.key.Namespace == key.Name })
		}
	}
	if !neverSent(key) {
		l.queue.wake(append(l.index.scalersOf(key), key)...)
	}
}

func clusterChanged(old, next *api.Cluster) bool {
	return old.Spec != next.Spec || !maps.Equal(old.Labels, next.Labels)
}

func placedOtherwise(old, next *store.Item) bool {
	return !maps.Equal(old.Object.GetLabels(), next.Object.GetLabels()) || !maps.Equal(old.Object.GetAnnotations(), next.Object.GetAnnotations())
}

func (l *loop) memberChanged(c member.Change) {
	if c.Name != "" {
		l.queue.wakeLater(10*time.Millisecond+l.gather(), c.Key)
	} else {
		l.queue.wakeAll(func(t *task) bool { return c.Resource == "" || t.key.Resource == c.Resource })
	}
}

// gather is how long news of one member waits for the same of the others. A step looks at every member, so a
// step for each would cost the square of their number.
func (l *loop) gather() time.Duration {
	const few = 8
	return time.Duration(max(len(l.roster.Get(l.hub.Registry.Store.Snapshot()))-few, 0)) * 250 * time.Microsecond
}

// policyOf returns an object's policy, or why it has none.
func policyOf(hub *store.Snapshot, key store.Key, obj store.Object) (placement.Policy, hitch) {
	var namespace metav1.Object
	if item := hub.Get(store.Key{Resource: namespaces, Name: key.Namespace}); item != nil {
		namespace = item.Object
	}
	policy, err := placement.For(obj, namespace, func(name string) *api.Placement { return store.Get[*api.Placement](hub, "", name) })
	switch why := withheld(key, obj); {
	case why != "":
		return policy, hitch{"NotFederated", "it goes to no more members, because " + why}
	case errors.Is(err, placement.ErrMissing):
		return policy, hitch{"PlacementMissing", err.Error()}
	case err != nil:
		return policy, hitch{"BadAnnotation", err.Error()}
	}
	return policy, hitch{}
}
