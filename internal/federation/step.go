package federation

import (
	"context"
	"errors"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/store"
)

// step looks at one object, decides, and acts.
func (l *loop) step(ctx context.Context, t *task, outcomes []outcome) (r rest) {
	now := time.Now()
	for _, o := range outcomes {
		t.links[o.cluster].learn(o, now)
	}
	err := control.Protect(func() error {
		hub := l.hub.Registry.Store.Snapshot()
		item := hub.Get(t.key)
		s, err := l.observe(hub, t, item, now)
		if err != nil {
			return err
		}
		s.decide()
		err = l.act(ctx, t, s, item)
		r = rest{until: s.wake, placement: s.policy.Name, done: l.index.ledger(t.key) == nil && !t.awaitsOutcome()}
		return err
	})
	if err == nil {
		t.failures = 0
		return r
	}
	if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) && ctx.Err() == nil {
		l.log.Warn("the federation will try again", "object", t.key.String(), control.Cause(err))
	}
	if retry := now.Add(backoff(t.failures)); r.until.IsZero() || retry.Before(r.until) {
		r.until = retry
	}
	t.failures++
	return r
}

func (m *memory) awaitsOutcome() bool {
	for _, l := range m.links {
		if l.busy {
			return true
		}
	}
	return false
}

// act carries out a decision. The order matters: an object has its finalizer before it has an Assignment,
// that has an entry before the member has a copy, and the entry has the intent before the copy is deleted.
func (l *loop) act(ctx context.Context, t *task, s *situation, item *store.Item) error {
	if s.subject != nil && !held(s.subject.obj) {
		s.withdraw()
		return l.hub.Do(ctx, control.Update(s.subject.obj, func(o store.Object) { o.SetFinalizers(append(o.GetFinalizers(), api.Finalizer)) }))
	}
	buried := s.buried()
	l.send(t, s, func(site *site) bool {
		return site.ending == nil && site.old != nil && site.old.Trial == site.entry.Trial
	})
	saved := !sameIntent(s.old, s.next)
	if saved {
		if err := l.save(ctx, t, s); err != nil {
			s.withdraw()
			return err
		}
	}
	l.send(t, s, func(*site) bool { return true })
	if followable(t.key.Resource) {
		l.queue.wake(l.index.arrive(t.key, s.arrival(item))...)
	}
	if item != nil && item.Object.GetDeletionTimestamp() != nil && held(item.Object) && buried {
		return l.letGo(ctx, item)
	}
	return l.report(ctx, t, s, saved)
}

// withdraw takes back the orders that have not been sent, so that the next decision gives them again.
func (s *situation) withdraw() {
	for _, site := range s.sites {
		if site.order != none {
			site.order, site.tried = none, ""
		}
	}
}

// send puts the orders of some sites in their members' queues.
func (l *loop) send(t *task, s *situation, chosen func(*site) bool) {
	for _, site := range s.sites {
		if site.order == none || !chosen(site) {
			continue
		}
		o := s.orderFor(site)
		site.order, site.busy = none, true
		o.member.Enqueue(func(ctx context.Context) {
			result := outcome{verb: o.verb, cluster: o.member.Name, err: errPaused}
			// The member may have been paused or unjoined while this waited.
			if cluster := store.Get[*api.Cluster](l.hub.Registry.Store.Snapshot(), "", o.member.Name); cluster != nil && cluster.Spec.State != api.Paused {
				result.err = control.Protect(func() error { return o.carryOut(ctx, &result) })
			}
			if result.err != nil && ctx.Err() != nil {
				result.err = ctx.Err()
			}
			l.queue.deliver(t, result, l.gather())
		})
	}
}

// save writes the next Assignment, and tells whoever it concerns.
func (l *loop) save(ctx context.Context, t *task, s *situation) error {
	var write control.Action
	name := api.AssignmentName(t.key.Resource, t.key.Namespace, t.key.Name)
	switch {
	case s.next == nil:
		write = control.Delete(s.old)
	case s.old == nil:
		s.next.Name = name
		write = control.Create(s.next)
	default:
		s.next.TypeMeta = s.old.TypeMeta
		write = control.Action{Verb: control.VerbUpdate, Object: s.next, Old: s.old}
	}
	err := l.hub.Do(ctx, append([]control.Action{write}, s.events()...)...)
	stored := store.Get[*api.Assignment](l.hub.Registry.Store.Snapshot(), "", name) // even a write that failed may have happened
	now, soon := l.index.update(t.key, stored)
	if stored != nil && (stored.Deleted || stored.Scales != "" || slices.ContainsFunc(stored.Clusters, func(c api.Copy) bool { return c.Ending() })) {
		now = append(now, t.key) // its next decision starts from this one
	}
	l.queue.wake(now...)
	l.queue.wakeLater(250*time.Millisecond, soon...)
	return err
}

// letGo lets the deletion of a hub object complete.
func (l *loop) letGo(ctx context.Context, item *store.Item) error {
	resource := l.hub.Registry.Catalog().Storing(item.Resource)
	if resource == nil {
		return errors.New("the hub serves no version of " + item.Resource)
	}
	obj, err := resource.Read(item)
	if err != nil {
		return err
	}
	return l.hub.Do(ctx, workload.WithoutFinalizer(obj, api.Finalizer))
}

// arrival says in which members nothing need wait for this follower. In a conflict, the member's own is used.
func (s *situation) arrival(item *store.Item) (a arrival) {
	if s.subject == nil {
		return a
	}
	a.revision = item.Revision
	for _, site := range s.sites {
		there := site.role != absent && site.ending == nil && site.known() &&
			(s.current(site) || site.entry.State == api.Applied || site.entry.State == api.Conflict)
		if there || site.role == absent && !s.follows() {
			a.clusters = append(a.clusters, site.name)
		}
	}
	return a
}
