package daemonset

import (
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/store"
)

// A site is a node, as one DaemonSet sees it.
type site struct {
	node      string
	wanted    bool          // a pod should start there
	tolerated bool          // a pod that is there may stay
	pods      []*corev1.Pod // oldest first
	kept      *corev1.Pod   // the one that an update would replace
}

// survey sorts pods by node. strays wait for a node that no longer exists.
func survey(v *control.View, ds *appsv1.DaemonSet, pods []*corev1.Pod) (sites []*site, strays []*corev1.Pod) {
	slices.SortFunc(pods, workload.OldestFirst)
	byNode := map[string][]*corev1.Pod{}
	for _, pod := range pods {
		if pod.DeletionTimestamp == nil || !workload.Finished(pod) {
			byNode[nodeOf(pod)] = append(byNode[nodeOf(pod)], pod)
		}
	}
	spec := &ds.Spec.Template.Spec
	affinity, tolerations := nodeaffinity.NewRequiredNodeAffinity(spec.NodeSelector, spec.Affinity), tolerationsOf(spec)
	for _, node := range store.List[*corev1.Node](v, "") {
		suits, _ := affinity.Match(node) // a malformed term matches nothing
		suits = suits && (spec.NodeName == "" || spec.NodeName == node.Name)
		s := &site{node: node.Name, pods: byNode[node.Name], tolerated: suits && tolerates(tolerations, node, corev1.TaintEffectNoExecute)}
		s.wanted = s.tolerated && tolerates(tolerations, node, corev1.TaintEffectNoSchedule)
		sites = append(sites, s)
		delete(byNode, node.Name)
	}
	return sites, workload.Filter(pods, func(pod *corev1.Pod) bool {
		return byNode[nodeOf(pod)] != nil && pod.Spec.NodeName == "" && staying(pod)
	})
}

func tolerates(tolerations []corev1.Toleration, node *corev1.Node, effect corev1.TaintEffect) bool {
	return !slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return taint.Effect == effect && !scheduling.TolerationsTolerateTaint(klog.Logger{}, tolerations, &taint, false)
	})
}

// tolerationsOf adds what every daemon puts up with, since a node in trouble still needs its daemons.
func tolerationsOf(spec *corev1.PodSpec) []corev1.Toleration {
	tolerations := slices.Clone(spec.Tolerations)
	add := func(effect corev1.TaintEffect, keys ...string) {
		for _, key := range keys {
			always := corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: effect}
			tolerations = append(slices.DeleteFunc(tolerations, func(t corev1.Toleration) bool { return t.MatchToleration(&always) }), always)
		}
	}
	add(corev1.TaintEffectNoExecute, corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable)
	add(corev1.TaintEffectNoSchedule, corev1.TaintNodeDiskPressure, corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure, corev1.TaintNodeUnschedulable)
	if spec.HostNetwork {
		add(corev1.TaintEffectNoSchedule, corev1.TaintNodeNetworkUnavailable)
	}
	return tolerations
}

// newPod returns a pod that only node can take. The scheduler still binds it, and may preempt for it.
func (f *fleet) newPod(node string) *corev1.Pod {
	pod := workload.NewPod(f.DaemonSet, &f.Spec.Template)
	pod.Labels = labels.Merge(pod.Labels, labels.Set{hashLabel: f.hash})
	if generation := f.Annotations[appsv1.DeprecatedTemplateGeneration]; generation != "" {
		pod.Labels["pod-template-generation"] = generation
	}
	pod.Spec.Tolerations = tolerationsOf(&pod.Spec)
	pod.Spec.Affinity = new(ptr.Deref(pod.Spec.Affinity, corev1.Affinity{}))
	pod.Spec.Affinity.NodeAffinity = new(ptr.Deref(pod.Spec.Affinity.NodeAffinity, corev1.NodeAffinity{}))
	pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{
			{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node}},
		}}},
	}
	return pod
}

// nodeOf returns the node that a pod is on, or that newPod made it for.
func nodeOf(pod *corev1.Pod) string {
	affinity := pod.Spec.Affinity
	if pod.Spec.NodeName != "" || affinity == nil || affinity.NodeAffinity == nil {
		return pod.Spec.NodeName
	}
	for _, term := range ptr.Deref(affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution, corev1.NodeSelector{}).NodeSelectorTerms {
		for _, field := range term.MatchFields {
			if field.Key == metav1.ObjectNameField && field.Operator == corev1.NodeSelectorOpIn && len(field.Values) == 1 {
				return field.Values[0]
			}
		}
	}
	return ""
}

// isHeartbeat is true of a change to a node that leaves its labels and taints alone.
func isHeartbeat(e *store.Event) bool {
	if e.Old == nil || e.New == nil {
		return false
	}
	is, isNode := e.New.Object.(*corev1.Node)
	was, _ := e.Old.Object.(*corev1.Node)
	return isNode && maps.Equal(is.Labels, was.Labels) &&
		slices.EqualFunc(is.Spec.Taints, was.Spec.Taints, func(a, b corev1.Taint) bool { return a.MatchTaint(&b) && a.Value == b.Value })
}
