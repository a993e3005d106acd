package placement

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"proa.dev/proa/internal/control"
)

// A Placement is where a pod should run.
type Placement struct {
	Node string
	// Prepare gives the pod its volumes and devices. Bind the pod once it is done and Ready says so.
	Prepare []control.Action

	footprint *footprint
	volumes   []volumeChoice              // for the claims that were not bound
	devices   []*resourcev1.ResourceClaim // as Prepare leaves them
}

// An attempt is one try at placing one pod. A rule whose answer the survey keeps is given only the survey.
type attempt struct {
	*survey
	pod     *corev1.Pod
	now     time.Time
	volumes *volumes      // nil if the pod has none that limit where it runs
	devices *deviceClaims // nil if it needs none
}

// errPromised means that a claim is being written for another pod, so any decision about it would be out of date.
var errPromised = errors.New("a claim is being prepared for another pod")

// Place returns the best place for a pod, or else why there is none.
func (c *Cluster) Place(ctx context.Context, obj *corev1.Pod, now time.Time) (*Placement, *Refusal) {
	if len(c.nodes()) == 0 {
		return nil, &Refusal{Message: "no nodes available to schedule pods", Cure: NodesChanged}
	}
	s, err := c.surveyFor(obj)
	if err != nil {
		return nil, &Refusal{Message: err.Error()}
	}
	a := &attempt{survey: s, pod: obj, now: now}
	if a.volumes, err = c.volumesOf(obj); err == nil {
		a.devices, err = a.devicesOf(ctx)
	}
	if err != nil {
		return nil, a.refuseEverywhere(err)
	}
	n := a.choose()
	if n == nil {
		return nil, a.refuse()
	}
	p := &Placement{Node: n.name, footprint: s.footprint}
	a.prepareVolumes(p, n)
	a.prepareDevices(p, n)
	return p, nil
}

// Ready reports whether an assumed pod's volumes and devices can be used. An error means that they never will be.
func (c *Cluster) Ready(obj *corev1.Pod, p *Placement, now time.Time) (bool, error) {
	if len(p.volumes)+len(p.devices) == 0 {
		return true, nil
	}
	n := c.byName[p.Node]
	if n == nil || n.Node == nil {
		return false, errors.New("the chosen node is gone")
	}
	volumes, err := volumesReady(c.objects, p.volumes, n.Node)
	if err != nil {
		return false, err
	}
	devices, err := devicesReady(c.objects, obj, p.devices, now)
	return volumes && devices, err
}

func (a *attempt) choose() *node {
	// Pods were evicted to make room there, so it would be a waste to go anywhere else.
	if n := a.cluster.byName[a.pod.Status.NominatedNodeName]; n != nil && n.Node != nil && a.suits(n) {
		return n
	}
	nodes := a.feasible()
	if len(nodes) == 0 {
		return nil
	}
	totals := a.totals(nodes)
	if n := nodes[a.cluster.best(totals)]; !a.hasClaims() && (len(a.cluster.nominees) == 0 || a.suits(n)) {
		return n
	}
	if nodes, totals = a.shortlist(nodes, totals); len(nodes) == 0 {
		return nil
	}
	for _, rule := range a.cluster.scores {
		if rule.scope == ofClaims {
			marks := make([]int64, len(nodes))
			for i, n := range nodes {
				marks[i] = rule.mark(a, n)
			}
			rule.addTo(totals, marks)
		}
	}
	return nodes[a.cluster.best(totals)]
}

func (a *attempt) hasClaims() bool { return a.volumes != nil || a.devices != nil }

// feasible returns the nodes that could take a pod of this template.
func (a *attempt) feasible() []*node {
	nodes := a.cluster.scratch.feasible[:0]
	social := len(a.mustSpread)+len(a.wanted)+len(a.shunned)+len(a.shunnedBy) > 0
	for i, n := range a.cluster.nodes() {
		if a.fits[i] && (!social || a.passes(ofDomains, n)) {
			nodes = append(nodes, n)
		}
	}
	a.cluster.scratch.feasible = nodes
	return nodes
}

// enough is how many good nodes are worth comparing, when each costs time to look at.
const enough = 100

// shortlist returns the best of the nodes that suit this very pod: one, unless its claims could tell them apart.
func (a *attempt) shortlist(nodes []*node, totals []int64) (kept []*node, keptTotals []int64) {
	size := 1
	if a.volumes != nil && len(a.volumes.unbound) > 0 || a.devices != nil && a.devices.hasAlternatives() {
		size = enough
	}
	order := a.cluster.random.Perm(len(nodes))
	slices.SortFunc(order, func(i, j int) int { return cmp.Compare(totals[j], totals[i]) })
	for _, i := range order {
		if len(kept) < size && a.suits(nodes[i]) {
			kept, keptTotals = append(kept, nodes[i]), append(keptTotals, totals[i])
		}
	}
	return kept, keptTotals
}

// totals returns the weighted sum of each node's scores, but for those ofClaims.
func (a *attempt) totals(nodes []*node) []int64 {
	scratch := &a.cluster.scratch
	scratch.totals, scratch.marks = zeroed(scratch.totals, len(nodes)), zeroed(scratch.marks, len(nodes))
	totals, marks := scratch.totals, scratch.marks
	for i, rule := range a.cluster.scores {
		if kept := a.marks[i]; kept != nil {
			for j, n := range nodes {
				marks[j] = int64(kept[n.index])
			}
			rule.addTo(totals, marks)
		} else if rule.scope == ofDomains && rule.markAll(a, nodes, marks) {
			rule.addTo(totals, marks)
		}
	}
	return totals
}

func (rule *score) addTo(totals, marks []int64) {
	if rule.scale != nil {
		rule.scale(marks)
	}
	for i, mark := range marks {
		totals[i] += rule.weight * mark
	}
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
