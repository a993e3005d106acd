// Package placement decides where a pod should run. It does no I/O.
//
// Filters say which nodes can take a pod, and scores say which of those is best; rules.go lists both.
// Asking every rule about every node for every pod is what makes scheduling slow, and nearly all of
// it is repetition: a workload's pods are alike, and placing one changes one node. So the answers
// are kept in a survey, which all the pods of a template share, and which catches up by reading the
// journal of the pods that have arrived or left since it was last used.
package placement

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/lru"

	"proa.dev/proa/internal/store"
)

// A Cluster is the nodes and what is on them, including the pods that are still being bound.
// It is for one goroutine.
type Cluster struct {
	objects store.Reader // everything but nodes and pods

	byName     map[string]*node // also those that pods name, but that don't exist
	pods       map[types.UID]*pod
	nominees   map[types.UID]*pod // waiting for the room that was made for them
	priorities map[int32]int      // how many pods have each

	layout  *layout // nil after a node has changed
	surveys *lru.Cache
	journal []move
	trimmed int // moves that have been dropped from the front of the journal

	filters []filter
	scores  []score
	random  *rand.Rand
	scratch struct {
		feasible      []*node
		totals, marks []int64
	}
}

// A move is a pod's arrival on a node (+1) or its departure (-1).
type move struct {
	pod   *footprint
	node  *node
	delta int32
}

const (
	maxSurveys = 256
	maxJournal = 8192
)

// NewCluster returns an empty cluster, which breaks ties with random.
func NewCluster(objects store.Reader, random *rand.Rand) *Cluster {
	return &Cluster{
		objects: objects, random: random, filters: filters(), scores: scores(), surveys: lru.New(maxSurveys),
		byName: map[string]*node{}, pods: map[types.UID]*pod{}, nominees: map[types.UID]*pod{}, priorities: map[int32]int{},
	}
}

// ReadFrom sets where claims, volumes, budgets and the like are read.
func (c *Cluster) ReadFrom(objects store.Reader) { c.objects = objects }

// Rest frees what is only kept for speed.
func (c *Cluster) Rest() {
	c.surveys.Clear()
	c.trimmed, c.journal = c.trimmed+len(c.journal), nil
}

// Assume counts a pod as being on a node, before its binding is stored.
func (c *Cluster) Assume(obj *corev1.Pod, p *Placement) {
	delete(c.nominees, obj.UID)
	c.add(&pod{obj, p.footprint, c.byName[p.Node]})
}

// Forget undoes Assume, unless the pod has been seen bound.
func (c *Cluster) Forget(uid types.UID) Change {
	if p := c.pods[uid]; p == nil || p.Spec.NodeName != "" {
		return 0
	}
	return c.remove(uid)
}

func (c *Cluster) add(p *pod) {
	c.pods[p.UID] = p
	c.priorities[p.priority]++
	p.node.add(p)
	c.record(move{p.footprint, p.node, +1})
}

func (c *Cluster) remove(uid types.UID) Change {
	p := c.pods[uid]
	if p == nil {
		return 0
	}
	delete(c.pods, uid)
	if c.priorities[p.priority]--; c.priorities[p.priority] == 0 {
		delete(c.priorities, p.priority)
	}
	p.node.remove(p)
	c.record(move{p.footprint, p.node, -1})
	c.dropIfUnused(p.node)
	return PodLeft
}

func (c *Cluster) record(m move) {
	if c.surveys.Len() == 0 {
		return
	}
	if len(c.journal) == maxJournal {
		c.journal = slices.Delete(c.journal, 0, maxJournal/2)
		c.trimmed += maxJournal / 2
	}
	c.journal = append(c.journal, m)
}

func (c *Cluster) node(name string) *node {
	if c.byName[name] == nil {
		c.byName[name] = &node{name: name}
	}
	return c.byName[name]
}

func (c *Cluster) dropIfUnused(n *node) {
	if n.Node == nil && len(n.pods) == 0 {
		delete(c.byName, n.name)
	}
}

// A layout numbers the nodes, so that what is known of each can be kept in slices.
type layout struct {
	nodes      []*node
	topologies map[string]*topology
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
		c.layout = &layout{nodes, map[string]*topology{}}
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
