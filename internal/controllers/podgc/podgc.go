// Package podgc deletes the pods that no node will ever finish with, and finished pods once there are too many.
package podgc

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/nodelifecycle"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/kinds/core"
	"proa.dev/proa/internal/store"
)

const (
	account = "pod-garbage-collector"
	// quarantine lets a node that was deleted register again and keep its pods.
	quarantine = 40 * time.Second
	// countInterval is the least time between two counts of all pods.
	countInterval = 20 * time.Second
)

// NewForNodes returns the controller that collects the pods of a node that is deleted or out of service.
func NewForNodes() control.Controller {
	return control.ForName[*corev1.Node](account, func(v *control.View, _, name string) []control.Action {
		onNode := store.Indexed(core.PodsByNode, name)
		var pods []*corev1.Pod
		node := store.Get[*corev1.Node](v.Unwatched(), "", name)
		if lost(v, node) {
			pods = store.Find[*corev1.Pod](v, "", onNode)
		} else if node != nil && outOfService(node) {
			pods = workload.Filter(store.Find[*corev1.Pod](v, "", onNode), func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
		}
		return []control.Action{control.Each(workload.Map(pods, func(pod *corev1.Pod) control.Action { return collect(v, pod, node == nil) })...)}
	}).As(account)
}

// NewForPods returns the controller that collects a pod that is bound to a node that was never
// seen, or that is deleted before it is bound.
func NewForPods() control.Controller {
	return control.For(account+"-strays", func(v *control.View, pod *corev1.Pod) []control.Action {
		if pod.Spec.NodeName == "" && pod.DeletionTimestamp != nil {
			return []control.Action{collect(v, pod, false)}
		}
		// Unwatched, since a subscription for each pod would be a cost at every heartbeat.
		if pod.Spec.NodeName != "" && lost(v, store.Get[*corev1.Node](v.Unwatched(), "", pod.Spec.NodeName)) {
			return []control.Action{collect(v, pod, true)}
		}
		return nil
	}).As(account).Ignoring(func(e *store.Event) bool {
		if e.New == nil {
			return true
		}
		pod := e.New.Object.(*corev1.Pod)
		if pod.Spec.NodeName == "" {
			return pod.DeletionTimestamp == nil
		}
		return e.Old != nil && e.Old.Object.(*corev1.Pod).Spec.NodeName != ""
	})
}

// NewForFinished returns the controller that keeps at most limit finished pods, or all if that is not above 0.
func NewForFinished(limit int) control.Controller {
	return control.Single(account+"-finished", func(v *control.View) []control.Action {
		counted := control.Recall[time.Time](v)
		if limit <= 0 || !v.Reached(counted.Add(countInterval)) {
			return nil
		}
		*counted = v.Now()
		pods := workload.Filter(store.List[*corev1.Pod](v, ""), func(pod *corev1.Pod) bool { return workload.Finished(pod) && pod.DeletionTimestamp == nil })
		if len(pods) <= limit {
			return nil
		}
		slices.SortFunc(pods, func(a, b *corev1.Pod) int { return cmp.Or(worth(a)-worth(b), workload.OldestFirst(a, b)) })
		return []control.Action{control.Each(workload.Map(pods[:len(pods)-limit], func(pod *corev1.Pod) control.Action { return collect(v, pod, false) })...)}
	}).As(account).Ignoring(func(e *store.Event) bool { return e.New == nil || !workload.Finished(e.New.Object.(*corev1.Pod)) })
}

// worth is least for an evicted pod, which has no logs to keep.
func worth(pod *corev1.Pod) int {
	if pod.Status.Reason == "Evicted" {
		return 0
	}
	return 1
}

// lost reports whether node is nil, and has been for the whole quarantine.
func lost(v *control.View, node *corev1.Node) bool {
	missed := control.Recall[time.Time](v)
	if node != nil {
		*missed = time.Time{}
		return false
	}
	if missed.IsZero() {
		*missed = v.Now()
	}
	return v.Reached(missed.Add(quarantine))
}

// outOfService reports whether an administrator vouches that a silent node is switched off.
func outOfService(node *corev1.Node) bool {
	return !nodelifecycle.Ready(node) && slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService })
}

// collect does what the pod's node would have: it ends the pod, which lets a Job count it, and then deletes it.
func collect(v *control.View, pod *corev1.Pod, orphaned bool) control.Action {
	var end, remove control.Action
	if !workload.Finished(pod) {
		end = control.UpdateStatus(pod, func(pod *corev1.Pod) {
			if pod.Status.Phase = corev1.PodFailed; orphaned {
				workload.MarkDisrupted(v, pod, "DeletionByPodGC", "PodGC: node no longer exists")
			}
		})
	}
	if ptr.Deref(pod.DeletionGracePeriodSeconds, 1) > 0 {
		remove = control.DeleteWith(pod, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))})
	}
	return control.Together(end, remove) // which goes no further than a first action that fails
}
