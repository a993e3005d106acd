package scheduler

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/scheduler/placement"
)

// The longest back-offs. Looking for a place again is cheap, but a write that failed may have called a webhook.
const (
	afterRefusal = time.Second
	afterError   = 10 * time.Second
)

// schedule takes a pod one step further: it is placed, its claims are prepared, and once those are ready it is bound.
func (s *scheduler) schedule(ctx context.Context, e *entry, now time.Time) {
	if e.skipped = e.writing; e.skipped {
		return
	}
	if e.place != nil {
		s.bindIfReady(ctx, e, now)
		return
	}
	var place *placement.Placement
	var refusal *placement.Refusal
	if err := control.Protect(func() error { place, refusal = s.cluster.Place(ctx, e.pod, now); return nil }); err != nil {
		s.log.Error("the scheduler can't place a pod", "namespace", e.pod.Namespace, "pod", e.pod.Name, "error", err)
		s.cluster.Rest() // a survey may be half updated
		s.fail(ctx, e, errors.New("the scheduler failed; the server's log has the details"))
		return
	}
	if refusal != nil {
		s.turnAway(ctx, e, refusal, now)
		return
	}
	s.changes |= s.cluster.Assume(e.pod, place)
	e.place, e.deadline = place, now.Add(placement.PrepareTimeout)
	if len(place.Prepare) == 0 {
		s.bindIfReady(ctx, e, now)
		return
	}
	// The nomination tells autoscalers, and this scheduler after a restart, that the room is taken.
	s.write(ctx, e, append(place.Prepare, nominate(e.pod, place.Node)), func(err error) {
		s.fail(ctx, e, fmt.Errorf("preparing the pod's claims: %w", err))
	})
	e.skipped = true // so that it gets another turn afterwards
}

func (s *scheduler) bindIfReady(ctx context.Context, e *entry, now time.Time) {
	pod, node := e.pod, e.place.Node
	switch ready, err := s.cluster.Ready(pod, e.place, now); {
	case err != nil:
		s.fail(ctx, e, err)
	case ready:
		s.write(ctx, e, []control.Action{
			control.Post(pod, "binding", &corev1.Binding{
				ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
				Target:     corev1.ObjectReference{Kind: "Node", Name: node},
			}),
			control.Normal(pod, "Scheduled", "Successfully assigned %s/%s to %s", pod.Namespace, pod.Name, node),
		}, func(err error) { s.fail(ctx, e, fmt.Errorf("binding rejected: %w", err)) })
	case now.Before(e.deadline):
		s.queue.park(e, placement.StorageChanged|placement.DevicesChanged|placement.NodesChanged)
		s.queue.expire(e)
	default:
		s.fail(ctx, e, fmt.Errorf("the pod's volumes and devices were not ready within %v", placement.PrepareTimeout))
	}
}

// fail gives up the place that a pod was assumed to have, says why, and tries again after a while.
func (s *scheduler) fail(ctx context.Context, e *entry, err error) {
	s.changes |= s.cluster.Forget(e.pod.UID)
	e.place = nil
	s.retry(e)
	s.write(ctx, e, report(e.pod, corev1.PodReasonSchedulerError, err.Error(), ""), func(error) {})
}

func (s *scheduler) retry(e *entry) {
	now := time.Now()
	e.backOff(now, afterError)
	s.queue.push(e, now)
}

// turnAway parks a pod that has no place, and does what may give it one.
func (s *scheduler) turnAway(ctx context.Context, e *entry, refusal *placement.Refusal, now time.Time) {
	s.queue.park(e, refusal.Cure)
	if refusal.Message == "" {
		return
	}
	e.backOff(now, afterRefusal)
	s.changes |= s.cluster.Nominate(e.pod, refusal.Nominated)
	actions := append(report(e.pod, corev1.PodReasonUnschedulable, refusal.Message, refusal.Nominated), refusal.Release...)
	s.write(ctx, e, append(actions, preempt(e.pod, refusal)...), func(err error) {
		s.log.Warn("the scheduler will try again", "namespace", e.pod.Namespace, "pod", e.pod.Name, control.Cause(err))
		s.retry(e)
	})
}

// write runs actions in the background, and calls failed if they fail while the pod still wants a node.
func (s *scheduler) write(ctx context.Context, e *entry, actions []control.Action, failed func(error)) {
	if len(actions) == 0 {
		return
	}
	e.writing = true
	s.writers.start(func() func() {
		err := control.Protect(func() error { return s.client.Do(ctx, actions...) })
		return func() {
			skipped := e.skipped
			e.writing, e.skipped = false, false
			s.changes |= s.cluster.Prepared(e.pod.UID)
			switch {
			case s.pending[e.pod.UID] != e || ctx.Err() != nil:
			case err != nil:
				if failed(err); skipped && e.line == nil {
					s.retry(e)
				}
			case skipped:
				s.queue.push(e, time.Now())
			}
		}
	})
}
