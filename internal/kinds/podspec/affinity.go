package podspec

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/registry/check"
)

const (
	required  = "requiredDuringSchedulingIgnoredDuringExecution"
	preferred = "preferredDuringSchedulingIgnoredDuringExecution"
)

func validateAffinity(c check.Check, affinity *corev1.Affinity) {
	check.Optional(c, "nodeAffinity", affinity.NodeAffinity, ValidateNodeAffinity)
	check.Optional(c, "podAffinity", affinity.PodAffinity, validatePodAffinity)
	check.Optional(c, "podAntiAffinity", (*corev1.PodAffinity)(affinity.PodAntiAffinity), validatePodAffinity)
}

// ValidateNodeAffinity checks a pod's affinity for nodes, for which c stands.
func ValidateNodeAffinity(c check.Check, affinity *corev1.NodeAffinity) {
	check.Optional(c, required, affinity.RequiredDuringSchedulingIgnoredDuringExecution, ValidateNodeSelector)
	check.Each(c, preferred, affinity.PreferredDuringSchedulingIgnoredDuringExecution, func(c check.Check, term *corev1.PreferredSchedulingTerm) {
		check.Between(c, "weight", term.Weight, 1, 100)
		// A preference for a value that no label can have does no harm.
		validateNodeTerm(c.Field("preference"), &term.Preference, func(c check.Check, value *string) {
			for _, fault := range content.IsLabelValue(*value) {
				c.Warn("", "%q matches no node: %s", *value, fault)
			}
		})
	})
}

// ValidateNodeSelector checks a node selector, for which c stands.
func ValidateNodeSelector(c check.Check, selector *corev1.NodeSelector) {
	c.Require("nodeSelectorTerms", len(selector.NodeSelectorTerms) > 0)
	check.Each(c, "nodeSelectorTerms", selector.NodeSelectorTerms, func(c check.Check, term *corev1.NodeSelectorTerm) {
		validateNodeTerm(c, term, func(c check.Check, value *string) { c.IfSet("", *value, content.IsLabelValue) })
	})
}

func validateNodeTerm(c check.Check, term *corev1.NodeSelectorTerm, labelValue func(check.Check, *string)) {
	check.Each(c, "matchExpressions", term.MatchExpressions, func(c check.Check, e *corev1.NodeSelectorRequirement) {
		c.Is("key", e.Key, content.IsLabelKey)
		WarnOfNodeLabel(c, "key", e.Key)
		check.Each(c, "values", e.Values, labelValue)
		switch e.Operator {
		case corev1.NodeSelectorOpIn, corev1.NodeSelectorOpNotIn:
			c.Require("values", len(e.Values) > 0)
		case corev1.NodeSelectorOpExists, corev1.NodeSelectorOpDoesNotExist:
			c.Forbid("values", len(e.Values) > 0, "may not be specified when `operator` is 'Exists' or 'DoesNotExist'")
		case corev1.NodeSelectorOpGt, corev1.NodeSelectorOpLt:
			c.That("values", e.Values, len(e.Values) == 1, "must be a single value when `operator` is 'Lt' or 'Gt'")
		default:
			c.Invalid("operator", e.Operator, "must be In, NotIn, Exists, DoesNotExist, Gt or Lt")
		}
	})
	check.Each(c, "matchFields", term.MatchFields, func(c check.Check, e *corev1.NodeSelectorRequirement) {
		if check.OneOf(c, "operator", e.Operator, corev1.NodeSelectorOpIn, corev1.NodeSelectorOpNotIn) {
			c.That("values", e.Values, len(e.Values) == 1, "must be a single value")
		}
		if check.OneOf(c, "key", e.Key, metav1.ObjectNameField) {
			check.All(c, "values", e.Values, Subdomain)
		}
	})
}

func validatePodAffinity(c check.Check, affinity *corev1.PodAffinity) {
	check.Each(c, required, affinity.RequiredDuringSchedulingIgnoredDuringExecution, validatePodTerm)
	check.Each(c, preferred, affinity.PreferredDuringSchedulingIgnoredDuringExecution, func(c check.Check, term *corev1.WeightedPodAffinityTerm) {
		check.Between(c, "weight", term.Weight, 1, 100)
		validatePodTerm(c.Field("podAffinityTerm"), &term.PodAffinityTerm)
	})
}

func validatePodTerm(c check.Check, term *corev1.PodAffinityTerm) {
	validatePodSelector(c, term.LabelSelector, term.MatchLabelKeys, term.MismatchLabelKeys)
	c.Selector("namespaceSelector", term.NamespaceSelector)
	for _, namespace := range term.Namespaces {
		c.Is("namespace", namespace, Label)
	}
	c.Is("topologyKey", term.TopologyKey, content.IsLabelKey)
}

// validatePodSelector checks a selector of other pods, and the keys of the pod's own labels that narrow it.
func validatePodSelector(c check.Check, selector *metav1.LabelSelector, match, mismatch []string) {
	if selector == nil {
		c.Forbid("matchLabelKeys", len(match) > 0, "must not be specified when labelSelector is not set")
		c.Forbid("mismatchLabelKeys", len(mismatch) > 0, "must not be specified when labelSelector is not set")
		c.Warn("labelSelector", "is not set, so it matches no pod")
		return
	}
	c.Selector("labelSelector", selector)
	if len(match)+len(mismatch) == 0 {
		return
	}
	uses, mismatched := map[string]int{}, map[string]bool{}
	for key := range selector.MatchLabels {
		uses[key]++
	}
	for _, e := range selector.MatchExpressions {
		uses[e.Key]++
	}
	check.Each(c, "mismatchLabelKeys", mismatch, func(c check.Check, key *string) {
		c.Is("", *key, content.IsLabelKey)
		mismatched[*key] = true
	})
	for i, key := range match {
		at := c.Field("matchLabelKeys").Index(i)
		at.Is("", key, content.IsLabelKey)
		at.That("", key, !mismatched[key], "exists in both matchLabelKeys and mismatchLabelKeys")
		// In a pod, one use is that which NarrowSelectors added.
		c.Index(i).That("", key, uses[key] < 2, "exists in both matchLabelKeys and labelSelector")
	}
}

// NarrowSelectors writes a new pod's own values for matchLabelKeys and mismatchLabelKeys into the
// selectors that they go with. So the scheduler has only selectors to read, and a later change of the
// pod's labels changes none of them.
func NarrowSelectors(pod *corev1.Pod) {
	for _, s := range pod.Spec.TopologySpreadConstraints {
		narrow(s.LabelSelector, s.MatchLabelKeys, metav1.LabelSelectorOpIn, pod.Labels)
	}
	if pod.Spec.Affinity == nil {
		return
	}
	narrowTerm := func(term corev1.PodAffinityTerm) {
		narrow(term.LabelSelector, term.MatchLabelKeys, metav1.LabelSelectorOpIn, pod.Labels)
		narrow(term.LabelSelector, term.MismatchLabelKeys, metav1.LabelSelectorOpNotIn, pod.Labels)
	}
	for _, affinity := range [...]*corev1.PodAffinity{pod.Spec.Affinity.PodAffinity, (*corev1.PodAffinity)(pod.Spec.Affinity.PodAntiAffinity)} {
		if affinity == nil {
			continue
		}
		for _, term := range affinity.RequiredDuringSchedulingIgnoredDuringExecution {
			narrowTerm(term)
		}
		for _, term := range affinity.PreferredDuringSchedulingIgnoredDuringExecution {
			narrowTerm(term.PodAffinityTerm)
		}
	}
}

func narrow(selector *metav1.LabelSelector, keys []string, operator metav1.LabelSelectorOperator, own map[string]string) {
	for _, key := range keys {
		if value, has := own[key]; has && selector != nil {
			selector.MatchExpressions = append(selector.MatchExpressions, metav1.LabelSelectorRequirement{Key: key, Operator: operator, Values: []string{value}})
		}
	}
}
