package placement

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// A Placement is where a pod should run.
type Placement struct {
	Node      string
	footprint *footprint
}

// A Refusal is why a pod has no place.
type Refusal struct {
	Message string
	Cure    Change // what is worth another try
}

// An attempt is one try at placing one pod.
type attempt struct {
	*survey
}

// Place returns the best place for a pod, or else why there is none.
func (c *Cluster) Place(obj *corev1.Pod) (*Placement, *Refusal) {
	if len(c.nodes()) == 0 {
		return nil, &Refusal{Message: "no nodes available to schedule pods", Cure: NodesChanged}
	}
	s, err := c.surveyFor(obj)
	if err != nil {
		return nil, &Refusal{Message: err.Error()}
	}
	a := &attempt{survey: s}
	nodes := a.feasible()
	if len(nodes) == 0 {
		return nil, a.refuse()
	}
	return &Placement{Node: nodes[c.best(a.totals(nodes))].name, footprint: s.footprint}, nil
}

func (a *attempt) feasible() []*node {
	nodes := a.cluster.scratch.feasible[:0]
	for i, n := range a.cluster.nodes() {
		if a.fits[i] {
			nodes = append(nodes, n)
		}
	}
	a.cluster.scratch.feasible = nodes
	return nodes
}

// totals returns the weighted sum of each node's scores.
func (s *survey) totals(nodes []*node) []int64 {
	scratch := &s.cluster.scratch
	scratch.totals, scratch.marks = zeroed(scratch.totals, len(nodes)), zeroed(scratch.marks, len(nodes))
	totals, marks := scratch.totals, scratch.marks
	for i, rule := range s.cluster.scores {
		kept := s.marks[i]
		if kept == nil {
			continue
		}
		for j, n := range nodes {
			marks[j] = int64(kept[n.index])
		}
		if rule.scale != nil {
			rule.scale(marks)
		}
		for j, mark := range marks {
			totals[j] += rule.weight * mark
		}
	}
	return totals
}

func zeroed(buffer []int64, size int) []int64 { return append(buffer[:0], make([]int64, size)...) }

// best returns the index of one of the highest totals, at random.
func (c *Cluster) best(totals []int64) int {
	highest, ties := slices.Max(totals), 0
	for _, total := range totals {
		if total == highest {
			ties++
		}
	}
	skip := c.random.IntN(ties)
	return slices.IndexFunc(totals, func(total int64) bool {
		if total == highest {
			skip--
		}
		return skip < 0
	})
}

func (a *attempt) refuse() *Refusal {
	refusal, counts := &Refusal{Cure: NodesChanged}, tally{}
	for _, n := range a.cluster.nodes() {
		for _, f := range a.cluster.filters {
			if reasons := f.refusal(a, n); reasons != "" {
				counts.add(reasons)
				refusal.Cure |= f.cure
				break
			}
		}
	}
	refusal.Message = counts.describe(len(a.cluster.nodes()))
	return refusal
}

// A tally counts nodes by the reason that they were refused.
type tally map[string]int

func (t tally) add(reasons string) {
	for reason := range strings.SplitSeq(reasons, "\n") {
		t[reason]++
	}
}

// describe uses stock's words, which dashboards and autoscalers parse.
func (t tally) describe(nodes int) string {
	var parts []string
	for reason, count := range t {
		parts = append(parts, fmt.Sprint(count, " ", reason))
	}
	slices.Sort(parts)
	return fmt.Sprintf("0/%d nodes are available: %s.", nodes, strings.Join(parts, ", "))
}
