package placement

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/nodedeclaredfeatures/features"
	featuretypes "k8s.io/component-helpers/nodedeclaredfeatures/types"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// nodeChoice is a pod's node selector and node affinity, parsed.
type nodeChoice struct {
	required  nodeaffinity.RequiredNodeAffinity
	preferred *nodeaffinity.PreferredSchedulingTerms // nil if there are none
	names     []string                               // the only nodes that required can match, as for a DaemonSet's pod; nil if it doesn't say
}

func nodeChoiceOf(obj *corev1.Pod) (choice nodeChoice, err error) {
	choice.required = nodeaffinity.GetRequiredNodeAffinity(obj)
	if affinity := obj.Spec.Affinity; affinity != nil && affinity.NodeAffinity != nil {
		choice.preferred, err = nodeaffinity.NewPreferredSchedulingTerms(affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
		choice.names = namedBy(affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
	}
	return choice, err
}

func namedBy(selector *corev1.NodeSelector) (names []string) {
	if selector == nil {
		return nil
	}
	for _, term := range selector.NodeSelectorTerms {
		i := slices.IndexFunc(term.MatchFields, func(r corev1.NodeSelectorRequirement) bool {
			return r.Key == metav1.ObjectNameField && r.Operator == corev1.NodeSelectorOpIn
		})
		if i < 0 {
			return nil
		}
		names = append(names, term.MatchFields[i].Values...)
	}
	return names
}

func notNamed(a *attempt, n *node) string {
	if names := a.nodeChoice.names; names != nil && !slices.Contains(names, n.name) {
		return "node(s) didn't satisfy plugin(s) [NodeAffinity]"
	}
	return ""
}

// lacksFeatures keeps a pod from a node whose agent is too old for something in its spec.
func lacksFeatures(a *attempt, n *node) string {
	for _, feature := range a.features {
		if !slices.Contains(n.Status.DeclaredFeatures, feature) {
			return "node(s) didn't match Pod's required features"
		}
	}
	return ""
}

func featuresFor(spec *corev1.PodSpec) (names []string) {
	for _, feature := range features.AllFeatures {
		if feature.InferForScheduling(&featuretypes.PodInfo{Spec: spec}) {
			names = append(names, feature.Name())
		}
	}
	return names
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

func preferredNode(a *attempt, n *node) int64 {
	if a.nodeChoice.preferred == nil {
		return 0
	}
	return a.nodeChoice.preferred.Score(n.Node)
}
