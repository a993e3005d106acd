package placement

import (
	"math"

	corev1 "k8s.io/api/core/v1"
)

// allows states the rules as the API documents them, for what randomTemplate uses. It shares no code with the filters.
func (w *world) allows(pod *corev1.Pod, n *corev1.Node) bool {
	return selected(pod, n) && (len(n.Spec.Taints) == 0 || len(pod.Spec.Tolerations) > 0) &&
		w.hasRoom(pod, n) && w.hasFriends(pod, n) && !w.hasFoes(pod, n) && w.isEven(pod, n)
}

func selected(pod *corev1.Pod, n *corev1.Node) bool {
	return pod.Spec.NodeSelector == nil || pod.Spec.NodeSelector[zone] == n.Labels[zone]
}

func (w *world) hasRoom(pod *corev1.Pod, n *corev1.Node) bool {
	cpuOf := func(p *corev1.Pod) int64 { return p.Spec.Containers[0].Resources.Requests.Cpu().MilliValue() }
	cpu, pods := cpuOf(pod), int64(1)
	for _, other := range w.pods {
		if other.Spec.NodeName != n.Name {
			continue
		}
		if cpu, pods = cpu+cpuOf(other), pods+1; pod.Spec.Containers[0].Ports != nil && other.Spec.Containers[0].Ports != nil {
			return false
		}
	}
	return pods <= n.Status.Allocatable.Pods().Value() && (cpuOf(pod) == 0 || cpu <= n.Status.Allocatable.Cpu().MilliValue())
}

// domainOf is "" for a pod whose node is gone or lacks the label.
func (w *world) domainOf(pod *corev1.Pod, label string) string {
	if n := w.nodes[pod.Spec.NodeName]; n != nil {
		return n.Labels[label]
	}
	return ""
}

func picks(owner *corev1.Pod, selects map[string]string, other *corev1.Pod) bool {
	return owner.Namespace == other.Namespace && selects["app"] == other.Labels["app"]
}

func (w *world) hasFriends(pod *corev1.Pod, n *corev1.Node) bool {
	for _, term := range pod.Spec.Affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
		friends := map[string]bool{}
		for _, other := range w.pods {
			if domain := w.domainOf(other, term.TopologyKey); domain != "" && picks(pod, term.LabelSelector.MatchLabels, other) {
				friends[domain] = true
			}
		}
		first := len(friends) == 0 && picks(pod, term.LabelSelector.MatchLabels, pod)
		if here := n.Labels[term.TopologyKey]; here == "" || !friends[here] && !first {
			return false
		}
	}
	return true
}

func (w *world) hasFoes(pod *corev1.Pod, n *corev1.Node) bool {
	for _, other := range w.pods {
		for _, pair := range [][2]*corev1.Pod{{pod, other}, {other, pod}} {
			for _, term := range pair[0].Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
				here := n.Labels[term.TopologyKey]
				if here != "" && here == w.domainOf(other, term.TopologyKey) && picks(pair[0], term.LabelSelector.MatchLabels, pair[1]) {
					return true
				}
			}
		}
	}
	return false
}

func (w *world) isEven(pod *corev1.Pod, n *corev1.Node) bool {
	for _, c := range pod.Spec.TopologySpreadConstraints {
		if c.WhenUnsatisfiable != corev1.DoNotSchedule {
			continue
		}
		counts := map[string]int32{}
		for _, candidate := range w.nodes {
			if domain := candidate.Labels[c.TopologyKey]; domain != "" && selected(pod, candidate) {
				counts[domain] += w.countOn(candidate, pod, c.LabelSelector.MatchLabels)
			}
		}
		fewest := int32(math.MaxInt32)
		for _, count := range counts {
			fewest = min(fewest, count)
		}
		here, labelled := counts[n.Labels[c.TopologyKey]]
		if picks(pod, c.LabelSelector.MatchLabels, pod) {
			here++
		}
		if !labelled || here-fewest > c.MaxSkew {
			return false
		}
	}
	return true
}

func (w *world) countOn(n *corev1.Node, owner *corev1.Pod, selects map[string]string) (count int32) {
	for _, other := range w.pods {
		if other.Spec.NodeName == n.Name && other.DeletionTimestamp == nil && picks(owner, selects, other) {
			count++
		}
	}
	return count
}
