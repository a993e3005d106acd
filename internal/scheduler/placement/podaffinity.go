package placement

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"proa.dev/proa/internal/controllers/workload"
)

// terms are a pod's affinity and anti-affinity to other pods.
type terms struct {
	near, apart []term // required
	preferred   []term
}

// A term selects pods, and says which label's domains count as being with them.
type term struct {
	selector          podSelector
	namespaces        []string
	namespaceSelector labels.Selector // nil if there is none
	label             string
	weight            int32 // negative for anti-affinity
}

func termsOf(obj *corev1.Pod) *terms {
	affinity := obj.Spec.Affinity
	if affinity == nil || affinity.PodAffinity == nil && affinity.PodAntiAffinity == nil {
		return nil
	}
	t := &terms{}
	add := func(required *[]term, sign int32, must []corev1.PodAffinityTerm, should []corev1.WeightedPodAffinityTerm) {
		for _, given := range must {
			*required = append(*required, termOf(obj, given, sign))
		}
		for _, given := range should {
			t.preferred = append(t.preferred, termOf(obj, given.PodAffinityTerm, sign*given.Weight))
		}
	}
	if a := affinity.PodAffinity; a != nil {
		add(&t.near, +1, a.RequiredDuringSchedulingIgnoredDuringExecution, a.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	if a := affinity.PodAntiAffinity; a != nil {
		add(&t.apart, -1, a.RequiredDuringSchedulingIgnoredDuringExecution, a.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	return t
}

// termOf doesn't read matchLabelKeys, which the API server has put in the selector.
func termOf(obj *corev1.Pod, given corev1.PodAffinityTerm, weight int32) term {
	t := term{selector: podSelectorOf(workload.Selector(given.LabelSelector)), namespaces: given.Namespaces, label: given.TopologyKey, weight: weight}
	if given.NamespaceSelector != nil {
		t.namespaceSelector = workload.Selector(given.NamespaceSelector)
	} else if len(t.namespaces) == 0 {
		t.namespaces = []string{obj.Namespace}
	}
	return t
}

func (c *Cluster) matches(t *term, p *footprint) bool {
	return t.selector.picks(p) &&
		(slices.Contains(t.namespaces, p.namespace) || t.namespaceSelector != nil && t.namespaceSelector.Matches(c.namespaces[p.namespace]))
}

func (c *Cluster) matchesAll(terms []term, p *footprint) bool {
	for i := range terms {
		if !c.matches(&terms[i], p) {
			return false
		}
	}
	return true
}

// company is where the pods are that a template's pods care about, or that care about them.
type company struct {
	wanted    censuses // pods that match all of its required affinity; one census for each term
	suffices  bool     // it matches all of that itself
	shunned   censuses // pods that its required anti-affinity matches
	shunnedBy censuses // pods whose required anti-affinity matches it
	liking    censuses // the sum of all preferences, either way round
}

func (s *survey) noCompany() (c company) {
	if s.terms != nil {
		for _, t := range s.terms.near {
			c.wanted = append(c.wanted, s.census(t.label))
		}
		c.suffices = s.cluster.matchesAll(s.terms.near, s.footprint)
	}
	return c
}

func (s *survey) takeCompany(m move) {
	count := func(into *censuses, terms []term, p *footprint, sign int32) {
		for i := range terms {
			if t := &terms[i]; s.cluster.matches(t, p) {
				into.add(s, t.label, m.node, sign*t.weight*m.delta)
			}
		}
	}
	if mine := s.terms; mine != nil {
		if s.cluster.matchesAll(mine.near, m.pod) {
			for i := range s.wanted {
				s.wanted[i].add(m.node, m.delta)
			}
		}
		count(&s.shunned, mine.apart, m.pod, -1)
		count(&s.liking, mine.preferred, m.pod, +1)
	}
	if theirs := m.pod.terms; theirs != nil {
		count(&s.shunnedBy, theirs.apart, s.footprint, -1)
		count(&s.liking, theirs.preferred, s.footprint, +1)
		count(&s.liking, theirs.near, s.footprint, +1)
	}
}

// lacksCompany lets the first of a group of pods that want each other go anywhere. Otherwise none would start.
func lacksCompany(a *attempt, n *node) string {
	const reason = "node(s) didn't match pod affinity rules"
	met, first := true, a.suffices
	for i := range a.wanted {
		c := &a.wanted[i]
		if c.domain[n.index] == noDomain {
			return reason
		}
		met, first = met && c.at(n) > 0, first && c.total == 0
	}
	if !met && !first {
		return reason
	}
	return ""
}

func badCompany(a *attempt, n *node) string {
	switch {
	case a.shunned.at(n) > 0:
		return "node(s) didn't match pod anti-affinity rules"
	case a.shunnedBy.at(n) > 0:
		return "node(s) didn't satisfy existing pods anti-affinity rules"
	}
	return ""
}

func goodCompany(a *attempt, nodes []*node, marks []int64) bool {
	if len(a.liking) == 0 {
		return false
	}
	for i, n := range nodes {
		marks[i] = int64(a.liking.at(n))
	}
	least := slices.Min(marks)
	for i := range marks {
		marks[i] -= least
	}
	mostIsBest(marks)
	return true
}
