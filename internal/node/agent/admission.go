//go:build linux

package agent

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/node/agent/admit"
	"proa.dev/proa/internal/node/agent/lifecycle"
)

// admit lets a new pod onto the node or refuses it, and grants a running pod the resources that it now asks for.
func (w *worker) admit(now time.Time) {
	if !w.state.StartTime.IsZero() {
		w.grantResize()
		return
	}
	outcome, refusal := w.tryAdmit(w.node.Load())
	if outcome > admit.Soon && !w.static {
		// A refusal is final, and the scheduler may have seen a label or a resource that our watch has yet to bring.
		ctx, cancel := context.WithTimeout(w.ctx, 5*time.Second)
		defer cancel()
		if node, err := w.Client.CoreV1().Nodes().Get(ctx, w.Name, metav1.GetOptions{}); err == nil {
			outcome, refusal = w.tryAdmit(node)
		}
	}
	if outcome == admit.Full && w.makeRoom(now) {
		outcome = admit.Soon
	}
	switch outcome {
	case admit.Granted:
		w.pod, w.state.StartTime = w.wanted, ptr.Deref(w.wanted.Status.StartTime, metav1.NewTime(now)).Time
	case admit.Soon: // the ledger wakes us
	default:
		w.state.Finish(lifecycle.End{KillAt: now, Reason: refusal.Reason, Message: "Pod was rejected: " + refusal.Message})
	}
}

func (w *worker) tryAdmit(node *corev1.Node) (admit.Outcome, *admit.Refusal) {
	refusal := w.support.Check(w.wanted)
	if refusal == nil && !w.static { // the node's own pods run whatever the cluster thinks of the node
		refusal = admit.Placement(w.wanted, node)
	}
	if message := w.pressure.Load().Bars(w.wanted); refusal == nil && message != "" {
		refusal = &admit.Refusal{Reason: reasonEvicted, Message: message}
	}
	if w.shuttingDown.Load() {
		refusal = &admit.Refusal{Reason: "NodeShutdown", Message: "the node is shutting down"}
	}
	if refusal != nil {
		return admit.Never, refusal
	}
	return w.ledger.Request(w.wanted, node.Status.Allocatable, w.arrived.Send)
}

// makeRoom ends other pods for a critical one, and reports whether it did.
func (w *worker) makeRoom(now time.Time) bool {
	victims := w.ledger.MakeRoom(w.wanted, w.node.Load().Status.Allocatable)
	for _, uid := range victims {
		if victim := w.worker(uid); victim != nil {
			victim.post(func() {
				victim.state.Finish(lifecycle.End{
					KillAt: now.Add(lifecycle.Grace(victim.pod)), Disruption: true,
					Reason: "Preempting", Message: "Preempted in order to admit critical pod",
				})
			})
		}
	}
	return len(victims) > 0
}

func (w *worker) grantResize() {
	resize := &w.state.Resize
	if sameResources(w.wanted, w.pod) {
		resize.Pending = nil
		return
	}
	if resize.Busy {
		return
	}
	outcome, refusal := w.ledger.Request(w.wanted, w.node.Load().Status.Allocatable, w.arrived.Send)
	if outcome == admit.Granted {
		w.pod, *resize = w.wanted, lifecycle.Resize{Due: true}
		w.state.Volumes.Stale = true
		w.event("", corev1.EventTypeNormal, "ResizeStarted", "Pod resize started")
		return
	}
	pending := &lifecycle.Failure{Reason: corev1.PodReasonDeferred, Message: refusal.Message}
	if outcome == admit.Never {
		pending.Reason = corev1.PodReasonInfeasible
	}
	if resize.Pending == nil || resize.Pending.Reason != pending.Reason {
		w.event("", corev1.EventTypeWarning, "Resize"+pending.Reason, pending.Message)
	}
	resize.Pending = pending
}

func sameResources(a, b *corev1.Pod) bool {
	same := func(x, y corev1.Container) bool { return equality.Semantic.DeepEqual(x.Resources, y.Resources) }
	return a == b || equality.Semantic.DeepEqual(a.Spec.Resources, b.Spec.Resources) &&
		slices.EqualFunc(a.Spec.Containers, b.Spec.Containers, same) && slices.EqualFunc(a.Spec.InitContainers, b.Spec.InitContainers, same)
}

// withResources returns pod with the resources of granted, an earlier version of it.
func withResources(pod, granted *corev1.Pod) *corev1.Pod {
	if sameResources(pod, granted) {
		return pod
	}
	pod = pod.DeepCopy()
	pod.Spec.Resources = granted.Spec.Resources
	for c := range lifecycle.Containers(pod) {
		if old := lifecycle.Find(granted, c.Name); old != nil {
			c.Resources = old.Resources
		}
	}
	return pod
}

// asGranted returns the pod with the resources that its status says it has. An earlier agent granted those.
func asGranted(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	if pod.Spec.Resources != nil && pod.Status.Resources != nil {
		pod.Spec.Resources = pod.Status.Resources
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if c := lifecycle.Find(pod, status.Name); c != nil && status.Resources != nil {
			c.Resources = *status.Resources
		}
	}
	return pod
}
