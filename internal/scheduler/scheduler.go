// Package scheduler gives each pod a node.
//
// One goroutine follows the store, takes the most important waiting pod, and asks package placement
// where it should go. It assumes the answer at once and goes on to the next pod, while the binding
// is written in the background, so that many bindings share an fsync. A pod that has no place is
// parked until something happens that could give it one.
package scheduler

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/scheduler/placement"
	"proa.dev/proa/internal/store"
)

const (
	// batch is how many pods are placed between looks at the store.
	batch = 32
	// restAfter is how long the scheduler is idle before it frees its caches.
	restAfter = 30 * time.Second
)

type scheduler struct {
	store   *store.Store
	client  *control.Client
	log     *slog.Logger
	cluster *placement.Cluster
	pending map[types.UID]*entry
	queue   *queue
	writers *writers
	changes placement.Change // since the parked pods were last woken
	restAt  time.Time        // zero while resting
}

// Run schedules the pods that name the default scheduler, until ctx ends or the store fails.
func Run(ctx context.Context, reg *registry.Registry, events *control.Recorder, log *slog.Logger) error {
	client := &control.Client{
		Registry: reg, Events: events, Manager: "kube-scheduler", Component: corev1.DefaultSchedulerName,
		User: &user.DefaultInfo{Name: user.KubeScheduler, Groups: []string{user.AllAuthenticated}},
	}
	for {
		s := &scheduler{store: reg.Store, client: client, log: log, pending: map[types.UID]*entry{}, queue: newQueue(), writers: newWriters()}
		err := s.follow(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if !errors.Is(err, store.ErrTooSlow) {
			return err
		}
		log.Warn("the scheduler fell behind, and starts again from the current state")
	}
}

func (s *scheduler) follow(ctx context.Context) error {
	defer s.writers.stop() // so that a fresh start sees every binding
	snapshot, watch := s.store.ListAndWatch(store.Query{})
	defer watch.Stop()
	s.load(snapshot)
	alarm := time.NewTimer(0)
	defer alarm.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-watch.Ready():
		case <-alarm.C:
		case then := <-s.writers.done:
			s.writers.finish(then)
		}
		events, err := watch.Take()
		if err != nil {
			return err
		}
		s.cluster.ReadFrom(s.store.Snapshot())
		for _, e := range events {
			s.observe(objectOf(e.Old), objectOf(e.New))
		}
		if next := s.work(ctx); next.IsZero() {
			alarm.Stop()
		} else {
			alarm.Reset(time.Until(next))
		}
	}
}

func objectOf(item *store.Item) store.Object {
	if item == nil {
		return nil
	}
	return item.Object
}

func (s *scheduler) load(snapshot *store.Snapshot) {
	s.cluster = placement.NewCluster(snapshot, rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())))
	for _, namespace := range store.List[*corev1.Namespace](snapshot, "") {
		s.observe(nil, namespace)
	}
	for _, node := range store.List[*corev1.Node](snapshot, "") {
		s.observe(nil, node)
	}
	pods := store.List[*corev1.Pod](snapshot, "")
	slices.SortStableFunc(pods, func(a, b *corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	for _, pod := range pods {
		s.observe(nil, pod)
	}
}

// work places a batch of pods, and returns when to call it again if nothing happens, or zero.
func (s *scheduler) work(ctx context.Context) time.Time {
	now := time.Now()
	if s.changes != 0 {
		s.queue.wake(s.changes, now)
		s.changes = 0
	}
	for range batch {
		if s.writers.full() {
			return time.Time{}
		}
		e := s.queue.pop(now)
		if e == nil {
			return s.idle(now)
		}
		s.restAt = now.Add(restAfter)
		s.schedule(ctx, e, now)
	}
	return now
}

func (s *scheduler) idle(now time.Time) time.Time {
	if s.changes != 0 {
		return now
	}
	if next := s.queue.next(); !next.IsZero() {
		return next
	}
	if !s.restAt.IsZero() && !now.Before(s.restAt) {
		s.cluster.Rest()
		s.restAt = time.Time{}
	}
	return s.restAt
}

func (s *scheduler) observe(was, is store.Object) {
	s.changes |= s.cluster.Observe(was, is)
	if pod, isPod := is.(*corev1.Pod); isPod && wantsNode(pod) {
		s.enqueue(pod)
	} else if pod, isPod := was.(*corev1.Pod); isPod && s.pending[pod.UID] != nil {
		s.queue.remove(s.pending[pod.UID])
		delete(s.pending, pod.UID)
		s.changes |= s.cluster.Forget(pod.UID)
	}
}

func wantsNode(pod *corev1.Pod) bool {
	return pod.Spec.NodeName == "" && pod.Spec.SchedulerName == corev1.DefaultSchedulerName &&
		len(pod.Spec.SchedulingGates) == 0 && pod.DeletionTimestamp == nil && !workload.Finished(pod)
}

func (s *scheduler) enqueue(pod *corev1.Pod) {
	e := s.pending[pod.UID]
	if e == nil {
		e = &entry{pod: pod, priority: corev1helpers.PodPriority(pod)}
		s.pending[pod.UID] = e
		s.queue.push(e, time.Now())
		return
	}
	was := e.pod
	if e.pod = pod; e.parked && asksDifferently(was, pod) {
		s.queue.push(e, time.Now())
	}
}

// asksDifferently is false of a new condition, or the scheduler's own reports would wake the pod for ever.
func asksDifferently(was, is *corev1.Pod) bool {
	return was.Generation != is.Generation || !maps.Equal(was.Labels, is.Labels) ||
		was.Status.NominatedNodeName != "" && is.Status.NominatedNodeName == "" ||
		len(was.Status.ResourceClaimStatuses) != len(is.Status.ResourceClaimStatuses)
}
