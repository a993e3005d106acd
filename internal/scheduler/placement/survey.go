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
	a := &attempt{survey: s}
	for _, n := range nodes {
		if s.admits[n.index] = a.passes(ofNode, n); s.admits[n.index] {
			s.mark(ofNode, n)
			a.review(n)
		}
	}
	return s
}

func (s *survey) catchUp() {
	c, a := s.cluster, &attempt{survey: s}
	for _, m := range c.journal[s.read-c.trimmed:] {
		if m.node.Node != nil && s.admits[m.node.index] {
			a.review(m.node)
		}
	}
	s.read = c.trimmed + len(c.journal)
}

// review looks again at a node whose pods have changed.
func (a *attempt) review(n *node) {
	if a.fits[n.index] = a.passes(ofPods, n); a.fits[n.index] {
		a.mark(ofPods, n)
	}
}

func (a *attempt) passes(scope scope, n *node) bool {
	for _, f := range a.cluster.filters {
		if f.scope == scope && f.refusal(a, n) != "" {
			return false
		}
	}
	return true
}

func (s *survey) mark(scope scope, n *node) {
	for i := range s.cluster.scores {
		rule := &s.cluster.scores[i]
		if rule.scope != scope {
			continue
		}
		mark := rule.mark(s, n)
		if s.marks[i] == nil && mark != 0 {
			s.marks[i] = make([]int32, len(s.admits))
		}
		if s.marks[i] != nil {
			s.marks[i][n.index] = int32(mark)
		}
	}
}
