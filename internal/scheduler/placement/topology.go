package placement

import (
	"maps"
	"slices"
	"strings"
)

// A layout numbers the nodes, so that what is known of each can be kept in slices.
type layout struct {
	nodes      []*node
	topologies map[string]*topology
	images     map[string]*image // those that have been asked about
}

// A topology divides the nodes into domains, by the value of one label.
type topology struct {
	domain []int32 // by node; noDomain for one without the label
	size   int
}

const noDomain = -1

func (c *Cluster) nodes() []*node {
	if c.layout == nil {
		nodes := slices.DeleteFunc(slices.Collect(maps.Values(c.byName)), func(n *node) bool { return n.Node == nil })
		slices.SortFunc(nodes, func(a, b *node) int { return strings.Compare(a.name, b.name) })
		for i, n := range nodes {
			n.index = i
		}
		c.layout = &layout{nodes, map[string]*topology{}, map[string]*image{}}
	}
	return c.layout.nodes
}

func (l *layout) topology(label string) *topology {
	if t := l.topologies[label]; t != nil {
		return t
	}
	t, numbers := &topology{domain: make([]int32, len(l.nodes))}, map[string]int32{}
	for i, n := range l.nodes {
		value, labelled := n.Labels[label]
		if !labelled {
			t.domain[i] = noDomain
			continue
		}
		if _, seen := numbers[value]; !seen {
			numbers[value] = int32(len(numbers))
		}
		t.domain[i] = numbers[value]
	}
	t.size, l.topologies[label] = len(numbers), t
	return t
}

// among returns how many domains those nodes are in.
func (t *topology) among(nodes []*node) (count int) {
	if len(nodes) == len(t.domain) {
		return t.size
	}
	seen := make([]bool, t.size)
	for _, n := range nodes {
		if domain := t.domain[n.index]; domain != noDomain && !seen[domain] {
			seen[domain] = true
			count++
		}
	}
	return count
}

// A census holds a number for each domain of a topology.
type census struct {
	*topology
	label  string
	counts []int32
	total  int32
}

func (s *survey) census(label string) census {
	t := s.cluster.layout.topology(label)
	return census{topology: t, label: label, counts: make([]int32, t.size)}
}

func (c *census) add(n *node, amount int32) {
	if domain := c.domain[n.index]; domain != noDomain {
		c.counts[domain] += amount
		c.total += amount
	}
}

// at returns the number for a node's domain, or 0 if it has none.
func (c *census) at(n *node) int32 {
	if domain := c.domain[n.index]; domain != noDomain {
		return c.counts[domain]
	}
	return 0
}

// censuses has one census for each label that something has been counted by.
type censuses []census

func (cs *censuses) add(s *survey, label string, n *node, amount int32) {
	i := slices.IndexFunc(*cs, func(c census) bool { return c.label == label })
	if i < 0 {
		i, *cs = len(*cs), append(*cs, s.census(label))
	}
	(*cs)[i].add(n, amount)
}

func (cs censuses) at(n *node) (sum int32) {
	for i := range cs {
		sum += cs[i].at(n)
	}
	return sum
}
