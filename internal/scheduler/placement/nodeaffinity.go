package placement

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// nodeChoice is a pod's node selector and node affinity, parsed.
type nodeChoice struct {
	required  nodeaffinity.RequiredNodeAffinity
	preferred *nodeaffinity.PreferredSchedulingTerms // nil if there are none
}

func nodeChoiceOf(obj *corev1.Pod) (choice nodeChoice, err error) {
	choice.required = nodeaffinity.GetRequiredNodeAffinity(obj)
	if affinity := obj.Spec.Affinity; affinity != nil && affinity.NodeAffinity != nil {
		choice.preferred, err = nodeaffinity.NewPreferredSchedulingTerms(affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	return choice, err
}

func (t *template) selects(n *node) bool {
	matches, _ := t.nodeChoice.required.Match(n.Node) // a term that doesn't parse matches nothing
	return matches
}

func notSelected(a *attempt, n *node) string {
	if !a.selects(n) {
		return "node(s) didn't match Pod's node affinity/selector"
	}
	return ""
}

func preferredNode(s *survey, n *node) int64 {
	if s.nodeChoice.preferred == nil {
		return 0
	}
	return s.nodeChoice.preferred.Score(n.Node)
}
