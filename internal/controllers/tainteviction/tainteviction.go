// Package tainteviction deletes the pods that don't tolerate their node's NoExecute taints, or no longer do.
package tainteviction

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/kinds/core"
	"proa.dev/proa/internal/store"
)

// countdowns say since when each of a node's pods has been on borrowed time. They start again with
// the server, so that its own outage evicts nothing from a node that has meanwhile recovered.
type countdowns map[types.UID]time.Time

// New returns the controller.
func New() control.Controller { return control.For("taint-eviction", plan).As("node-controller") }

func plan(v *control.View, node *corev1.Node) []control.Action {
	taints := workload.Filter(node.Spec.Taints, func(t corev1.Taint) bool { return t.Effect == corev1.TaintEffectNoExecute })
	memory := control.Recall[countdowns](v)
	earlier := *memory
	if *memory = nil; len(taints) == 0 {
		return nil
	}
	running := countdowns{}
	*memory = running
	var evictions []control.Action
	for _, pod := range store.Find[*corev1.Pod](v, "", store.Indexed(core.PodsByNode, node.Name)) {
		patience, limited := patienceOf(pod, taints)
		if !limited || pod.DeletionTimestamp != nil {
			continue
		}
		since, counting := earlier[pod.UID]
		if !counting {
			since = v.Now()
		}
		if running[pod.UID] = since; v.Reached(since.Add(patience)) {
			evictions = append(evictions, evict(v, pod))
		}
	}
	return []control.Action{control.Each(evictions...)}
}

// patienceOf returns how long a pod tolerates all of taints, unless that is for ever.
func patienceOf(pod *corev1.Pod, taints []corev1.Taint) (patience time.Duration, limited bool) {
	for _, taint := range taints {
		i := slices.IndexFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool { return t.ToleratesTaint(klog.Logger{}, &taint, false) })
		if i < 0 {
			return 0, true
		}
		if seconds := pod.Spec.Tolerations[i].TolerationSeconds; seconds != nil {
			if d := workload.Seconds(max(*seconds, 0)); !limited || d < patience {
				patience, limited = d, true
			}
		}
	}
	return patience, limited
}

// evict deletes a pod once it is marked: Together goes no further than a first action that fails.
func evict(v *control.View, pod *corev1.Pod) control.Action {
	return control.Together(
		control.UpdateStatus(pod, func(pod *corev1.Pod) {
			workload.MarkDisrupted(v, pod, "DeletionByTaintManager", "Taint manager: deleting due to NoExecute taint")
		}),
		control.Delete(pod),
		control.Normal(pod, "TaintManagerEviction", "Marking for deletion Pod %s/%s", pod.Namespace, pod.Name),
	)
}
