// Package placement decides where a pod should run. It does no I/O.
//
// Filters say which nodes can take a pod, and scores say which of those is best; rules.go lists both.
// Asking every rule about every node for every pod is what makes scheduling slow, and nearly all of
// it is repetition: a workload's pods are alike, and placing one changes one node. So the answers
// are kept in a survey, which all the pods of a template share, and which catches up by reading the
// journal of the pods that have arrived or left since it was last used.
package placement

import (
	"math/rand/v2"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/utils/lru"

	"proa.dev/proa/internal/kinds/core"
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
	withTerms  int                // how many pods have pod affinity or anti-affinity
	claimUsers map[types.NamespacedName][]*pod
	namespaces map[string]labels.Set
	promised   map[types.UID]*Placement // whose preparations are being written
	selectors  *cel.Cache               // of devices; nil until a pod has a claim

	layout  *layout // nil after a node has changed
	surveys *lru.Cache
	journal []move
	trimmed int // moves that have been dropped from the front of the journal

	filters   []filter
	filtersOf [scopes][]func(*attempt, *node) string
	scores    []score
	random    *rand.Rand
	scratch   struct {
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
	c := &Cluster{
		objects: objects, random: random, filters: filters(), scores: scores(), surveys: lru.New(maxSurveys),
		byName: map[string]*node{}, pods: map[types.UID]*pod{}, nominees: map[types.UID]*pod{}, priorities: map[int32]int{},
		claimUsers: map[types.NamespacedName][]*pod{}, namespaces: map[string]labels.Set{}, promised: map[types.UID]*Placement{},
	}
	for _, f := range c.filters {
		c.filtersOf[f.scope] = append(c.filtersOf[f.scope], f.refusal)
	}
	return c
}

// ReadFrom sets where claims, volumes, budgets and the like are read.
func (c *Cluster) ReadFrom(objects store.Reader) { c.objects = objects }

// Rest frees what is only kept for speed.
func (c *Cluster) Rest() {
	c.surveys.Clear()
	c.trimmed, c.journal = c.trimmed+len(c.journal), nil
}

// Assume counts a pod as being on a node before its binding is stored, and keeps the volumes and
// devices that were chosen for it from other pods until Prepared.
func (c *Cluster) Assume(obj *corev1.Pod, p *Placement) Change {
	change := c.Nominate(obj, "") | PodArrived
	c.add(&pod{obj, p.footprint, c.byName[p.Node]})
	if len(p.Prepare) > 0 {
		c.promised[obj.UID] = p
	}
	return change
}

// Prepared says that a placement's preparations are in the store, or never will be.
func (c *Cluster) Prepared(uid types.UID) Change {
	if c.promised[uid] == nil {
		return 0
	}
	delete(c.promised, uid)
	return StorageChanged | DevicesChanged
}

// Forget takes an assumed pod off its node, unless it has been seen bound.
func (c *Cluster) Forget(uid types.UID) Change {
	if p := c.pods[uid]; p == nil || p.Spec.NodeName != "" {
		return 0
	}
	return c.remove(uid)
}

func (c *Cluster) add(p *pod) {
	c.pods[p.UID] = p
	c.priorities[p.priority]++
	if p.terms != nil {
		c.withTerms++
	}
	for _, name := range core.ClaimNames(p.Pod) {
		claim := types.NamespacedName{Namespace: p.namespace, Name: name}
		c.claimUsers[claim] = append(c.claimUsers[claim], p)
	}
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
	if p.terms != nil {
		c.withTerms--
	}
	for _, name := range core.ClaimNames(p.Pod) {
		claim := types.NamespacedName{Namespace: p.namespace, Name: name}
		if c.claimUsers[claim] = without(c.claimUsers[claim], p); len(c.claimUsers[claim]) == 0 {
			delete(c.claimUsers, claim)
		}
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
