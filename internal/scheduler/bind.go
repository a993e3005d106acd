package scheduler

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/scheduler/placement"
	"proa.dev/proa/internal/store"
)

// The longest back-offs. Looking for a place again is cheap, but a write that failed may have called a webhook.
const (
	afterRefusal = time.Second
	afterError   = 10 * time.Second
)

func (s *scheduler) schedule(ctx context.Context, e *entry, now time.Time) {
	if e.skipped = e.writing; e.skipped {
		return
	}
	place, refusal := s.cluster.Place(e.pod)
	if refusal != nil {
		e.backOff(now, afterRefusal)
		s.queue.park(e, refusal.Cure)
		s.report(ctx, e, corev1.PodReasonUnschedulable, refusal.Message)
		return
	}
	s.cluster.Assume(e.pod, place)
	s.changes |= placement.PodArrived
	s.bind(ctx, e, place.Node)
}

func (s *scheduler) bind(ctx context.Context, e *entry, node string) {
	pod := e.pod
	s.write(ctx, e, func() error {
		return s.client.Do(ctx,
			control.Post(pod, "binding", &corev1.Binding{
				ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
				Target:     corev1.ObjectReference{Kind: "Node", Name: node},
			}),
			control.Normal(pod, "Scheduled", "Successfully assigned %s/%s to %s", pod.Namespace, pod.Name, node))
	}, func(err error) {
		s.retry(e)
		s.report(ctx, e, corev1.PodReasonSchedulerError, "binding rejected: "+err.Error())
	})
}

// retry gives up the place that a pod was assumed to have, and tries again after a while.
func (s *scheduler) retry(e *entry) {
	now := time.Now()
	s.changes |= s.cluster.Forget(e.pod.UID)
	e.backOff(now, afterError)
	s.queue.push(e, now)
}

// write runs do in the background, and calls failed if that fails while the pod still wants a node.
func (s *scheduler) write(ctx context.Context, e *entry, do func() error, failed func(error)) {
	e.writing = true
	s.writers.start(func() func() {
		err := do()
		return func() {
			e.writing = false
			switch {
			case s.pending[e.pod.UID] != e || ctx.Err() != nil:
			case err != nil:
				e.skipped = false
				failed(err)
			case e.skipped:
				e.skipped = false
				s.queue.push(e, time.Now())
			}
		}
	})
}

// report says why a pod has no node, in its PodScheduled condition and in an event, unless it says so already.
func (s *scheduler) report(ctx context.Context, e *entry, reason, message string) {
	pod := e.pod
	condition := corev1.PodCondition{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: reason, Message: message}
	if hasCondition(pod, condition) {
		return
	}
	s.write(ctx, e, func() error {
		_ = s.client.Do(ctx, control.Warning(pod, "FailedScheduling", "%s", message)) // events never fail
		return s.updateStatus(ctx, pod, func(pod *corev1.Pod) {
			if pod.Spec.NodeName == "" {
				setCondition(pod, condition)
			}
		})
	}, func(err error) {
		s.log.Warn("can't record why a pod has no node", "namespace", pod.Namespace, "pod", pod.Name, "error", err)
		s.retry(e)
	})
}

// updateStatus edits the latest version of a pod, if it still exists.
func (s *scheduler) updateStatus(ctx context.Context, pod *corev1.Pod, edit func(*corev1.Pod)) (err error) {
	for range 5 {
		latest := store.Get[*corev1.Pod](s.store.Snapshot(), pod.Namespace, pod.Name)
		if latest == nil || latest.UID != pod.UID {
			return nil
		}
		if err = s.client.Do(ctx, control.UpdateStatus(latest, edit)); !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			break
		}
	}
	return err
}

func hasCondition(pod *corev1.Pod, want corev1.PodCondition) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == want.Type && c.Status == want.Status && c.Reason == want.Reason && c.Message == want.Message &&
			c.ObservedGeneration == pod.Generation
	})
}

func setCondition(pod *corev1.Pod, c corev1.PodCondition) {
	c.ObservedGeneration, c.LastTransitionTime = pod.Generation, metav1.Now().Rfc3339Copy()
	i := slices.IndexFunc(pod.Status.Conditions, func(have corev1.PodCondition) bool { return have.Type == c.Type })
	if i < 0 {
		pod.Status.Conditions = append(pod.Status.Conditions, c)
		return
	}
	if pod.Status.Conditions[i].Status == c.Status {
		c.LastTransitionTime = pod.Status.Conditions[i].LastTransitionTime
	}
	pod.Status.Conditions[i] = c
}
