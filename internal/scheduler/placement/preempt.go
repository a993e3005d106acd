package placement

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/store"
)

const notHelpful = "Preemption is not helpful for scheduling"

// An eviction is a way to make room on one node.
type eviction struct {
	node     *node
	victims  []*pod // the most important first
	breaches int    // victims that a disruption budget would protect
}

// preempt adds to refusal the least harmful way to make room for the pod, or says why there is none.
// verdicts are by node.
func (a *attempt) preempt(refusal *Refusal, verdicts []verdict) (whyNot string) {
	if ptr.Deref(a.spec.PreemptionPolicy, "") == corev1.PreemptNever {
		return "not eligible due to preemptionPolicy=Never."
	}
	if n := a.cluster.byName[a.pod.Status.NominatedNodeName]; n != nil && n.Node != nil && a.curable(n, verdicts[n.index]) &&
		slices.ContainsFunc(n.pods, func(p *pod) bool { return p.priority < a.priority && isPreempted(p.Pod) }) {
		refusal.Nominated = n.name
		return "not eligible due to a terminating pod on the nominated node."
	}
	evictions, counts := a.evictions(verdicts)
	if len(evictions) == 0 {
		return unavailable(len(verdicts), counts.String())
	}
	best := slices.MinFunc(evictions, byHarm)
	refusal.Nominated = best.node.name
	for _, victim := range best.victims {
		refusal.Victims = append(refusal.Victims, victim.Pod)
	}
	for _, p := range a.cluster.nominees {
		if p.node.name == best.node.name && p.priority < a.priority {
			refusal.Displaced = append(refusal.Displaced, p.Pod)
		}
	}
	return ""
}

// isPreempted reports whether a pod is on its way out to make room for another.
func isPreempted(obj *corev1.Pod) bool {
	c := workload.Condition(obj, corev1.DisruptionTarget)
	return obj.DeletionTimestamp != nil && c != nil && c.Status == corev1.ConditionTrue && c.Reason == corev1.PodReasonPreemptionByScheduler
}

// curable is false of a node that wouldn't do even if it were empty.
func (a *attempt) curable(n *node, v verdict) bool {
	return v.filter != nil && v.evict && shortages(a, &n.allocatable, &amounts{}) == ""
}

// evictions looks at nodes from a random one on, until it has enough ways that breach no budget.
func (a *attempt) evictions(verdicts []verdict) (evictions []eviction, whyNot tally) {
	nodes, budgets, harmless := a.cluster.nodes(), budgets{objects: a.cluster.objects, byNamespace: map[string][]budget{}}, 0
	whyNot = tally{}
	start := a.cluster.random.IntN(len(nodes))
	for i := 0; i < len(nodes) && harmless < max(enough, len(nodes)/10); i++ {
		n := nodes[(start+i)%len(nodes)]
		if !a.curable(n, verdicts[n.index]) {
			whyNot.add(notHelpful)
			continue
		}
		e, reasons := a.makeRoom(n, budgets)
		if reasons != "" {
			whyNot.add(reasons)
			continue
		}
		if evictions = append(evictions, e); e.breaches == 0 {
			harmless++
		}
	}
	return evictions, whyNot
}

// makeRoom takes every less important pod off a node, and then puts back each that leaves enough
// room: first those that a budget protects, and then the rest, the most important first.
func (a *attempt) makeRoom(n *node, budgets budgets) (e eviction, reasons string) {
	lesser := workload.Filter(n.pods, func(p *pod) bool { return p.priority < a.priority })
	if len(lesser) == 0 {
		return e, "No preemption victims found for incoming pod"
	}
	slices.SortFunc(lesser, byImportance)
	e.node = n.sketch()
	a.suppose(e.node, -1, lesser...)
	if v := a.judge(e.node); v.filter != nil {
		a.suppose(e.node, +1, lesser...)
		return e, v.reasons
	}
	protected, others := budgets.divide(lesser)
	for i, p := range slices.Concat(protected, others) {
		if a.suppose(e.node, +1, p); !a.suits(e.node) {
			a.suppose(e.node, -1, p)
			if e.victims = append(e.victims, p); i < len(protected) {
				e.breaches++
			}
		}
	}
	a.suppose(e.node, +1, e.victims...)
	if len(e.victims) == 0 {
		return e, notHelpful
	}
	slices.SortFunc(e.victims, byImportance)
	return e, ""
}

// byImportance puts first, among pods of one priority, the one that has most to lose.
func byImportance(p, q *pod) int {
	return cmp.Or(cmp.Compare(q.priority, p.priority), cmp.Compare(q.loss(), p.loss()), strings.Compare(p.Name, q.Name))
}

// loss grows with how long a pod has run.
func (p *pod) loss() time.Duration {
	if p.Status.StartTime == nil || p.leaving {
		return math.MinInt64
	}
	return time.Unix(0, 0).Sub(p.Status.StartTime.Time)
}

func byHarm(e, f eviction) int {
	return cmp.Or(
		cmp.Compare(e.breaches, f.breaches),
		cmp.Compare(e.victims[0].priority, f.victims[0].priority),
		cmp.Compare(e.priorities(), f.priorities()),
		cmp.Compare(len(e.victims), len(f.victims)),
		cmp.Compare(e.victims[0].loss(), f.victims[0].loss()))
}

// priorities counts each from the lowest that there is, so that one more victim never lowers the sum.
func (e eviction) priorities() (sum int64) {
	for _, p := range e.victims {
		sum += int64(p.priority) - math.MinInt32
	}
	return sum
}

// budgets are the disruption budgets, each parsed when first needed.
type budgets struct {
	objects     store.Reader
	byNamespace map[string][]budget
}

type budget struct {
	*policyv1.PodDisruptionBudget
	selector labels.Selector
}

func (b budgets) in(namespace string) []budget {
	parsed, known := b.byNamespace[namespace]
	if !known {
		for _, pdb := range store.List[*policyv1.PodDisruptionBudget](b.objects, namespace) {
			parsed = append(parsed, budget{pdb, workload.Selector(pdb.Spec.Selector)})
		}
		b.byNamespace[namespace] = parsed
	}
	return parsed
}

// divide finds the pods that would overdraw a budget if all were evicted. What a budget allows is
// spent on the last pods, since those are the first to be chosen as victims.
func (b budgets) divide(pods []*pod) (protected, others []*pod) {
	spent := map[*policyv1.PodDisruptionBudget]int32{}
	for _, p := range slices.Backward(pods) {
		list := &others
		for _, pdb := range b.in(p.namespace) {
			if _, counted := pdb.Status.DisruptedPods[p.Name]; counted || p.leaving || !pdb.selector.Matches(labels.Set(p.labels)) {
				continue
			}
			if spent[pdb.PodDisruptionBudget]++; spent[pdb.PodDisruptionBudget] > pdb.Status.DisruptionsAllowed {
				list = &protected
			}
		}
		*list = slices.Insert(*list, 0, p)
	}
	return protected, others
}
