package placement

import (
	"maps"
	"math"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/store"
)

// A spread is a topology spread constraint, with a count of the pods that it selects in each domain.
type spread struct {
	census
	selector podSelector
	maxSkew  int32
	self     int32   // 1 if the pod to be placed is one of those
	counted  []bool  // by node
	domains  []int32 // those with a node that is counted; none if there are fewer than minDomains
	fewest   int32   // in any of domains, or unknown
}

const unknown = -1

// spreadsOf returns the constraints that have one sort of consequence.
func (s *survey) spreadsOf(action corev1.UnsatisfiableConstraintAction) (spreads []*spread) {
	constraints := workload.Filter(s.spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool { return c.WhenUnsatisfiable == action })
	topologies := workload.Map(constraints, func(c corev1.TopologySpreadConstraint) *topology { return s.cluster.layout.topology(c.TopologyKey) })
	for _, c := range constraints {
		same := labels.Set{}
		for _, key := range c.MatchLabelKeys {
			if value, has := s.labels[key]; has {
				same[key] = value
			}
		}
		spreads = append(spreads, s.spread(c, both(workload.Selector(c.LabelSelector), same), topologies...))
	}
	return spreads
}

func both(selector labels.Selector, set labels.Set) labels.Selector {
	requirements, _ := labels.SelectorFromValidatedSet(set).Requirements()
	return selector.Add(requirements...)
}

// defaultSpreads keep apart the pods of one Service or workload, if they have no constraints of their own.
func (s *survey) defaultSpreads() (spreads []*spread) {
	selector := s.siblings(s.cluster.objects)
	if selector.Empty() {
		return nil
	}
	for _, c := range []corev1.TopologySpreadConstraint{{TopologyKey: corev1.LabelHostname, MaxSkew: 3}, {TopologyKey: corev1.LabelTopologyZone, MaxSkew: 5}} {
		spreads = append(spreads, s.spread(c, selector, s.cluster.layout.topology(c.TopologyKey)))
	}
	return spreads
}

func (t *template) siblings(objects store.Reader) labels.Selector {
	set, selector := labels.Set{}, labels.Everything()
	for _, service := range store.List[*corev1.Service](objects, t.namespace) {
		if labels.ValidatedSetSelector(service.Spec.Selector).Matches(labels.Set(t.labels)) {
			maps.Copy(set, service.Spec.Selector)
		}
	}
	switch name := t.owner.Name; t.owner.APIVersion + " " + t.owner.Kind {
	case "v1 ReplicationController":
		if owner := store.Get[*corev1.ReplicationController](objects, t.namespace, name); owner != nil {
			maps.Copy(set, owner.Spec.Selector)
		}
	case "apps/v1 ReplicaSet":
		if owner := store.Get[*appsv1.ReplicaSet](objects, t.namespace, name); owner != nil {
			selector = workload.Selector(owner.Spec.Selector)
		}
	case "apps/v1 StatefulSet":
		if owner := store.Get[*appsv1.StatefulSet](objects, t.namespace, name); owner != nil {
			selector = workload.Selector(owner.Spec.Selector)
		}
	}
	return both(selector, set)
}

// spread counts only the nodes that are within all those topologies.
func (s *survey) spread(c corev1.TopologySpreadConstraint, selector labels.Selector, within ...*topology) *spread {
	nodes := s.cluster.nodes()
	sp := &spread{census: s.census(c.TopologyKey), selector: podSelectorOf(selector), maxSkew: c.MaxSkew, counted: make([]bool, len(nodes)), fewest: unknown}
	if sp.selector.picks(s.footprint) {
		sp.self = 1
	}
	const honor = corev1.NodeInclusionPolicyHonor
	bySelector, byTaints := ptr.Deref(c.NodeAffinityPolicy, honor) == honor, ptr.Deref(c.NodeTaintsPolicy, "") == honor
	listed := make([]bool, sp.size)
	for i, n := range nodes {
		outside := slices.ContainsFunc(within, func(t *topology) bool { return t.domain[i] == noDomain })
		sp.counted[i] = !outside && (!bySelector || s.selects(n)) && (!byTaints || !s.repelledBy(n))
		if domain := sp.domain[i]; sp.counted[i] && !listed[domain] {
			listed[domain], sp.domains = true, append(sp.domains, domain)
		}
	}
	if len(sp.domains) < int(ptr.Deref(c.MinDomains, 1)) {
		sp.domains = nil
	}
	return sp
}

// take counts a move. Pods that are leaving don't count, so that their replacements can take their places.
func (sp *spread) take(m move) {
	if sp.selector.picks(m.pod) && sp.counted[m.node.index] && !m.pod.leaving && !sp.selector.Empty() {
		sp.add(m.node, m.delta)
		sp.fewest = unknown
	}
}

func (sp *spread) least() int32 {
	if sp.fewest == unknown {
		sp.fewest = 0
		for i, domain := range sp.domains {
			if i == 0 || sp.counts[domain] < sp.fewest {
				sp.fewest = sp.counts[domain]
			}
		}
	}
	return sp.fewest
}

func outsideTopology(a *attempt, n *node) string {
	for _, sp := range a.mustSpread {
		if sp.domain[n.index] == noDomain {
			return "node(s) didn't match pod topology spread constraints (missing required label)"
		}
	}
	return ""
}

func tooSkewed(a *attempt, n *node) string {
	for _, sp := range a.mustSpread {
		if sp.at(n)+sp.self-sp.least() > sp.maxSkew {
			return "node(s) didn't match pod topology spread constraints"
		}
	}
	return ""
}

// evenSpread prefers the nodes whose domains have the fewest of the pod's kind. A pod counts for more
// where there are more domains to choose from. Nodes outside a topology that the pod names come last.
func evenSpread(a *attempt, nodes []*node, marks []int64) bool {
	if len(a.shouldSpread) == 0 {
		return false
	}
	weights := make([]float64, len(a.shouldSpread))
	for i, sp := range a.shouldSpread {
		weights[i] = math.Log(float64(sp.among(nodes) + 2))
	}
	least, most := int64(math.MaxInt64), int64(0)
	for i, n := range nodes {
		if marks[i] = a.crowding(n, weights); marks[i] != unknown {
			least, most = min(least, marks[i]), max(most, marks[i])
		}
	}
	for i, crowding := range marks {
		switch crowding {
		case unknown:
			marks[i] = 0
		case least:
			marks[i] = maxScore
		default:
			marks[i] = maxScore * (most + least - crowding) / most
		}
	}
	return true
}

func (s *survey) crowding(n *node, weights []float64) int64 {
	sum := 0.5 // to round
	for i, sp := range s.shouldSpread {
		if sp.domain[n.index] != noDomain {
			sum += float64(sp.at(n))*weights[i] + float64(sp.maxSkew-1)
		} else if len(s.spec.TopologySpreadConstraints) > 0 {
			return unknown
		}
	}
	return int64(sum)
}
