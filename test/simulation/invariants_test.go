package simulation

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/store"
)

// A request is what a commit is made for.
type request struct {
	author      string
	eviction    bool
	lossesKnown int // of an eviction, when it began
}

// A change is what one commit did to one object.
type change struct {
	request
	before, after *store.Snapshot
	was, is       store.Object // nil if absent
}

func (c change) deletes() bool {
	return c.was != nil && c.was.GetDeletionTimestamp() == nil && (c.is == nil || c.is.GetDeletionTimestamp() != nil)
}

func (c change) verb() string {
	switch {
	case c.was == nil:
		return "creates"
	case c.is == nil:
		return "removes"
	case c.deletes():
		return "deletes"
	}
	return "updates"
}

// An auditor checks each change. It shares no decision with the code that it checks.
type auditor struct {
	machines *machines
	tally    map[string]int
	losses   map[string]*losses    // by budget, which has its workload's name
	spared   map[[2]types.UID]bool // a dependent, and the owner that was told to orphan it
	orphans  map[types.UID]bool    // pods that an owner has let go
}

// losses counts the healthy pods that a workload has lost other than by eviction. A budget's status
// can't be blamed for missing the latest. But it is written conditionally, so it was worked out
// after the write before it, and must allow for those that were known then.
type losses struct{ total, atLastWrite, known int }

func newAuditor(m *machines, tally map[string]int) *auditor {
	return &auditor{m, tally, map[string]*losses{}, map[[2]types.UID]bool{}, map[types.UID]bool{}}
}

func (a *auditor) check(c change) error {
	a.note(c)
	return errors.Join(a.nodeFits(c), a.identityIsFree(c), a.budgetHolds(c), a.onlyGarbageIsCollected(c))
}

func (a *auditor) note(c change) {
	if budget, isBudget := c.is.(*policyv1.PodDisruptionBudget); isBudget && !c.eviction {
		l := a.lossesOf(budget.Name)
		l.known, l.atLastWrite = l.atLastWrite, l.total
	}
	if was, isPod := c.was.(*corev1.Pod); isPod && !c.eviction && healthy(was) && (c.is == nil || !healthy(c.is.(*corev1.Pod))) {
		a.lossesOf(was.Labels["app"]).total++
	}
	if c.deletes() && c.is != nil && slices.Contains(c.is.GetFinalizers(), metav1.FinalizerOrphanDependents) {
		for dependent := range c.after.Select(store.Query{Term: store.Owner(c.is.GetUID())}) {
			a.spared[[2]types.UID{dependent.Object.GetUID(), c.is.GetUID()}] = true
		}
	}
	if c.was != nil && c.is != nil && c.author == collector && len(c.is.GetOwnerReferences()) < len(c.was.GetOwnerReferences()) {
		a.tally["orphaned"]++
		a.orphans[c.is.GetUID()] = true
	}
}

func (a *auditor) lossesOf(app string) *losses {
	if a.losses[app] == nil {
		a.losses[app] = &losses{}
	}
	return a.losses[app]
}

func (a *auditor) lossesKnown(pod string) int {
	app, _, _ := strings.Cut(pod, "-")
	return a.lossesOf(app).known
}

func healthy(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil && workload.Ready(pod) }

// nodeFits: the pods on a node ask for no more than it has.
func (a *auditor) nodeFits(c change) error {
	pod, isPod := c.is.(*corev1.Pod)
	if !isPod {
		return nil
	}
	node := store.Get[*corev1.Node](c.after, "", pod.Spec.NodeName)
	if pod.Spec.NodeName == "" || node == nil {
		return nil
	}
	var asked int64
	for _, other := range store.List[*corev1.Pod](c.after, "") {
		if other.Spec.NodeName == node.Name && !workload.Finished(other) {
			asked += other.Spec.Containers[0].Resources.Requests.Cpu().MilliValue()
		}
	}
	if has := node.Status.Allocatable.Cpu().MilliValue(); asked > has {
		return fmt.Errorf("node %s is overcommitted: its pods ask for %dm of %dm", node.Name, asked, has)
	}
	return nil
}

// identityIsFree: a pod is not made while a machine, reachable or not, runs another of its name.
func (a *auditor) identityIsFree(c change) error {
	if pod, isPod := c.is.(*corev1.Pod); isPod && c.was == nil {
		a.tally["pods"]++
		if other := a.machines.stillRunning(pod.Name); other != nil {
			return fmt.Errorf("the identity %s is held twice: it still runs on %s", pod.Name, other.Spec.NodeName)
		}
	}
	return nil
}

// budgetHolds: evicting a healthy pod leaves as many as its budget asks for.
func (a *auditor) budgetHolds(c change) error {
	pod, isPod := c.was.(*corev1.Pod)
	if !isPod || !c.eviction || !c.deletes() || !healthy(pod) {
		return nil
	}
	budget := store.Get[*policyv1.PodDisruptionBudget](c.after, pod.Namespace, pod.Labels["app"])
	if budget == nil {
		return nil
	}
	a.tally["evictions"]++
	left, unseen := int(workload.Count(podsOf(c.after, budget.Name), healthy)), a.lossesOf(budget.Name).total-c.lossesKnown
	if want := budget.Spec.MinAvailable.IntValue(); left+unseen < want {
		return fmt.Errorf("evicting %s broke its budget: %d healthy pods are left of the %d that it asks for", pod.Name, left, want)
	}
	return nil
}

const collector = "generic-garbage-collector"

// onlyGarbageIsCollected: what the collector deletes has owners, and each is gone or is waiting for it to go.
func (a *auditor) onlyGarbageIsCollected(c change) error {
	if c.author != collector || !c.deletes() {
		return nil
	}
	a.tally["collected"]++
	if len(c.was.GetOwnerReferences()) == 0 {
		return fmt.Errorf("%s was collected, and had no owner to lose", c.was.GetName())
	}
	live := byUID(c.before)
	for _, ref := range c.was.GetOwnerReferences() {
		if owner := live[ref.UID]; owner != nil && !slices.Contains(owner.GetFinalizers(), metav1.FinalizerDeleteDependents) {
			return fmt.Errorf("%s was collected while its owner %s lives", c.was.GetName(), ref.Name)
		}
		if a.spared[[2]types.UID{c.was.GetUID(), ref.UID}] {
			return fmt.Errorf("%s was collected, though %s was told to orphan it", c.was.GetName(), ref.Name)
		}
	}
	return nil
}
