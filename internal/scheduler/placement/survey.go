package placement

import (
	corev1 "k8s.io/api/core/v1"
)

// A survey is what the rules say of each node, for one template. Its slices are indexed by node.
// It is dropped when a node changes, and catches up with the journal when pods do.
type survey struct {
	*template
	cluster *Cluster
	read    int // how many moves it has taken in

	admits []bool    // by the filters ofNode
	fits   []bool    // by those and the filters ofPods
	marks  [][]int32 // by score; nil while all are zero

	mustSpread, shouldSpread []*spread
	company
	deviceClasses map[corev1.ResourceName]string // for the extended resources that devices can supply

	refusal *Refusal // if the template alone explains it, and no pod has moved since
}

// surveyFor returns an up-to-date survey of the pod's template.
func (c *Cluster) surveyFor(obj *corev1.Pod) (*survey, error) {
	common := essence(obj)
	encoded, err := common.Marshal()
	if err != nil {
		return nil, err
	}
	key := string(encoded)
	if cached, found := c.surveys.Get(key); found && cached.(*survey).read >= c.trimmed {
		s := cached.(*survey)
		s.catchUp()
		return s, nil
	}
	t, err := templateOf(common)
	if err != nil {
		return nil, err
	}
	s := c.survey(t)
	c.surveys.Add(key, s)
	return s, nil
}

func (c *Cluster) survey(t *template) *survey {
	nodes := c.nodes()
	s := &survey{
		template: t, cluster: c, read: c.trimmed + len(c.journal),
		admits: make([]bool, len(nodes)), fits: make([]bool, len(nodes)), marks: make([][]int32, len(c.scores)),
	}
	s.mustSpread, s.shouldSpread = s.spreadsOf(corev1.DoNotSchedule), s.spreadsOf(corev1.ScheduleAnyway)
	if len(t.spec.TopologySpreadConstraints) == 0 {
		s.shouldSpread = s.defaultSpreads()
	}
	s.company, s.deviceClasses = s.noCompany(), deviceClassesFor(c.objects, t.requests)
	a, social := &attempt{survey: s}, t.terms != nil || c.withTerms+len(s.mustSpread)+len(s.shouldSpread) > 0
	for _, n := range nodes {
		for i := 0; social && i < len(n.pods); i++ {
			s.take(move{n.pods[i].footprint, n, +1})
		}
		if s.admits[n.index] = a.passes(ofNode, n); s.admits[n.index] {
			a.mark(ofNode, n)
			a.review(n)
		}
	}
	return s
}

func (s *survey) catchUp() {
	c, a := s.cluster, &attempt{survey: s}
	moves := c.journal[s.read-c.trimmed:]
	for i, m := range moves {
		if s.refusal = nil; m.node.Node == nil {
			continue
		}
		s.take(m)
		if again := i+1 < len(moves) && moves[i+1].node == m.node; !again && s.admits[m.node.index] {
			a.review(m.node)
		}
	}
	s.read = c.trimmed + len(c.journal)
}

// take counts a move in each census that it concerns.
func (s *survey) take(m move) {
	if m.pod.namespace == s.namespace {
		for _, sp := range s.mustSpread {
			sp.take(m)
		}
		for _, sp := range s.shouldSpread {
			sp.take(m)
		}
	}
	s.takeCompany(m)
}

// review looks again at a node whose pods have changed.
func (a *attempt) review(n *node) {
	if a.fits[n.index] = a.passes(ofPods, n); a.fits[n.index] {
		a.mark(ofPods, n)
	}
}

func (a *attempt) passes(scope scope, n *node) bool {
	for _, refusal := range a.cluster.filtersOf[scope] {
		if refusal(a, n) != "" {
			return false
		}
	}
	return true
}

func (a *attempt) mark(scope scope, n *node) {
	for i := range a.cluster.scores {
		rule := &a.cluster.scores[i]
		if rule.scope != scope {
			continue
		}
		mark := rule.mark(a, n)
		if a.marks[i] == nil && mark != 0 {
			a.marks[i] = make([]int32, len(a.admits))
		}
		if a.marks[i] != nil {
			a.marks[i][n.index] = int32(mark)
		}
	}
}
