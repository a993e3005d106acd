//go:build linux

package agent

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/node/agent/lifecycle"
	"proa.dev/proa/internal/node/agent/server"
)

// holdBack is how long a status waits for the steps under way. Most pods start within it, and so cost the API server
// one write instead of three.
const holdBack = 500 * time.Millisecond

// reporter is the state of a pod's writes to the API, which go one at a time.
type reporter struct {
	lifecycle.Task
	behindSince time.Time
	// sent is the last status that the server took, and answer the record that came of it. They differ if the server
	// drops a field that it doesn't know, and sending it again wouldn't help.
	sent     *corev1.PodStatus
	answer   *corev1.Pod
	deleted  *corev1.Pod // the record that we have deleted
	hasShown bool        // the pod has been seen running
}

// report brings the pod's record up to date, and deletes it when its time has come. It returns when to call it again.
func (w *worker) report(now time.Time) (wakeAt time.Time) {
	pod, r := w.view(), &w.reporter
	pod.Status = lifecycle.Status(pod, &w.state, now)
	w.show(pod)
	switch {
	case r.Busy || w.gone:
		return time.Time{}
	case r.Failure != nil && now.Before(r.Failure.RetryAt):
		return r.Failure.RetryAt
	case w.record == nil:
		w.createMirror()
		return time.Time{}
	}
	current := equality.Semantic.DeepEqual(pod.Status, w.record.Status) ||
		r.answer != nil && r.answer.ResourceVersion == w.record.ResourceVersion && equality.Semantic.DeepEqual(&pod.Status, r.sent)
	if current {
		r.behindSince = time.Time{}
		w.deleteIfDone()
		return time.Time{}
	}
	if r.behindSince.IsZero() {
		r.behindSince = now
	}
	urgent := lostReadiness(&w.record.Status, &pod.Status) && !w.midSwap()
	if due := r.behindSince.Add(holdBack); w.midStep() && now.Before(due) && !urgent {
		return due
	}
	w.writeStatus(&pod.Status)
	return time.Time{}
}

func (w *worker) midStep() bool {
	s := &w.state
	busy := s.Sandbox.Busy || s.Volumes.Busy || s.Resize.Busy || s.End != nil && s.End.Busy
	for _, c := range s.Containers {
		busy = busy || c.Busy
	}
	return busy
}

// midSwap reports whether a container is starting in place of one that the spec no longer asks for. The gap is mostly
// over before any proxy could hear of it, and clients that change an image expect to find the pod still ready.
func (w *worker) midSwap() bool {
	for _, c := range w.state.Containers {
		if c.Busy && (c.Replace || c.Previous != nil && c.Previous.Image != c.Current.Image) {
			return true
		}
	}
	return false
}

// lostReadiness reports a change that shouldn't wait, because requests are going to a pod that can't serve them.
func lostReadiness(before, after *corev1.PodStatus) bool {
	ready := func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue }
	return slices.ContainsFunc(before.Conditions, ready) && !slices.ContainsFunc(after.Conditions, ready)
}

// show gives the node's port the pod's new status, and tells of what changed in it.
func (w *worker) show(pod *corev1.Pod) {
	old := w.shown.Swap(&server.Pod{Pod: pod, SandboxID: w.state.Sandbox.ID})
	if pod.Status.Phase == corev1.PodRunning && !w.reporter.hasShown {
		w.reporter.hasShown = true
		if old.Status.Phase != corev1.PodRunning {
			w.metrics.podStart.Observe(time.Since(w.born).Seconds())
		}
	}
	before := crashLooping(&old.Status)
	for _, name := range crashLooping(&pod.Status) {
		if !slices.Contains(before, name) {
			w.event(fieldPath(pod, name), corev1.EventTypeWarning, "BackOff",
				fmt.Sprintf("Back-off restarting failed container %s in pod %s_%s(%s)", name, pod.Name, pod.Namespace, pod.UID))
		}
	}
}

func crashLooping(status *corev1.PodStatus) (names []string) {
	for _, c := range slices.Concat(status.InitContainerStatuses, status.ContainerStatuses) {
		if c.State.Waiting != nil && c.State.Waiting.Reason == "CrashLoopBackOff" {
			names = append(names, c.Name)
		}
	}
	return names
}

// writeStatus replaces the status of the version that it was worked out from, so no other writer's change is lost.
func (w *worker) writeStatus(status *corev1.PodStatus) {
	r, pods := &w.reporter, w.Client.CoreV1().Pods(w.ref.Namespace)
	record, update := w.record, *w.record
	update.Status = *status
	var answer *corev1.Pod
	var conflict bool
	w.write("write its status", func(ctx context.Context) (err error) {
		answer, err = pods.UpdateStatus(ctx, update.DeepCopy(), metav1.UpdateOptions{})
		if apierrors.IsInvalid(err) { // sending it again wouldn't help, and would hold up the pod's deletion
			w.Log.Error("the API server refuses a pod's status", "pod", w.ref.Namespace+"/"+w.ref.Name, "error", discreet(err))
			answer = record
			return nil
		}
		if conflict = apierrors.IsConflict(err); conflict {
			if latest, getErr := pods.Get(ctx, update.Name, metav1.GetOptions{}); getErr == nil && latest.UID == update.UID {
				answer, err = latest, nil
			}
		}
		if err == nil {
			answer.ManagedFields = nil
		}
		return err
	}, func() {
		if !conflict {
			r.sent, r.answer, r.behindSince = status, answer, time.Time{}
		}
		if w.record != nil && w.record.UID == answer.UID {
			w.see(answer)
		}
	})
}

// deleteIfDone finishes a graceful deletion. A mirror goes at once, and is made again.
func (w *worker) deleteIfDone() {
	record, r := w.record, &w.reporter
	stopped := w.static || w.state.End != nil && w.state.End.Done
	if record.DeletionTimestamp != nil && stopped && (r.deleted == nil || r.deleted.UID != record.UID) {
		w.write("delete it", func(ctx context.Context) error { return w.deleteNow(ctx, record) }, func() { r.deleted = record })
	}
}

func (a *agent) deleteNow(ctx context.Context, pod *corev1.Pod) error {
	err := a.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{
		GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID)),
	})
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) { // gone, or the name is another pod's by now
		return nil
	}
	return err
}

// write makes one request about the pod's record, and then calls succeeded or arranges a retry.
func (w *worker) write(what string, request func(context.Context) error, succeeded func()) {
	task := &w.reporter.Task
	w.perform(task, func() error {
		ctx, cancel := context.WithTimeout(w.ctx, apiTimeout)
		defer cancel()
		return request(ctx)
	}, func(err error) {
		if err == nil {
			succeeded()
			return
		}
		// The first failures are mostly races with the pod's deletion.
		if task.Fail(time.Now(), "", err.Error(), 50*time.Millisecond, 5*time.Second); task.Failure.Count == 4 {
			w.Log.Warn("cannot "+what+"; still trying", "pod", w.ref.Namespace+"/"+w.ref.Name, "error", discreet(err))
		}
	})
}
