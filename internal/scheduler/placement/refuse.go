package placement

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"proa.dev/proa/internal/control"
)

// A Refusal is why a pod has no place, and what to do about it. Pods may share one.
type Refusal struct {
	Message string // empty if the wait is too short to mention
	Cure    Change // what is worth another try

	Nominated string           // the node where room is being made for the pod
	Victims   []*corev1.Pod    // to evict from there
	Displaced []*corev1.Pod    // less important pods, which lose their nomination to that node
	Release   []control.Action // gives up devices that tie the pod to the wrong node
}

// A verdict is the first filter that refuses a node, and its reasons. It is zero if none does.
type verdict struct {
	*filter
	reasons string
}

func (a *attempt) suits(n *node) bool { return a.judge(n).filter == nil }

// judge asks every filter, and uses none of the answers that the survey keeps. The node must do both
// with the pods that room is being kept for there and without them, since they may never come.
func (a *attempt) judge(n *node) verdict {
	var expected []*pod
	for uid, p := range a.cluster.nominees {
		if p.node.name == n.name && p.priority >= a.priority && uid != a.pod.UID {
			expected = append(expected, p)
		}
	}
	if len(expected) > 0 {
		crowded := n.sketch()
		a.suppose(crowded, +1, expected...)
		v := a.firstRefusal(crowded)
		if a.suppose(crowded, -1, expected...); v.filter != nil {
			return v
		}
	}
	return a.firstRefusal(n)
}

func (a *attempt) firstRefusal(n *node) verdict {
	for i := range a.cluster.filters {
		if reasons := a.cluster.filters[i].refusal(a, n); reasons != "" {
			return verdict{&a.cluster.filters[i], reasons}
		}
	}
	return verdict{}
}

// suppose moves pods on to a sketch of a node or off it. The survey counts them too, so the caller must move them back.
func (a *attempt) suppose(sketch *node, delta int32, pods ...*pod) {
	for _, p := range pods {
		if delta > 0 {
			sketch.add(p)
		} else {
			sketch.remove(p)
		}
		a.take(move{p.footprint, sketch, delta})
	}
}

func (a *attempt) refuse() *Refusal {
	typical := !a.hasClaims() && len(a.cluster.nominees) == 0
	if typical && a.refusal != nil {
		return a.refusal
	}
	nodes := a.cluster.nodes()
	refusal, verdicts, counts := &Refusal{Cure: NodesChanged}, make([]verdict, len(nodes)), tally{}
	for i, n := range nodes {
		if verdicts[i] = a.judge(n); verdicts[i].filter != nil {
			counts.add(verdicts[i].reasons)
			refusal.Cure |= verdicts[i].cure
		}
	}
	refusal.Message = unavailable(len(nodes), counts.String())
	if refusal.Release = a.releaseDevices(); refusal.Release != nil {
		refusal.Cure |= DevicesChanged
	} else if whyNot := a.preempt(refusal, verdicts); whyNot != "" {
		refusal.Message += " preemption: " + whyNot
	}
	if typical && refusal.Nominated == "" {
		a.refusal = refusal
	}
	return refusal
}

// refuseEverywhere is for a pod whose claims can't be used on any node.
func (a *attempt) refuseEverywhere(err error) *Refusal {
	refusal := &Refusal{Cure: NodesChanged | StorageChanged | DevicesChanged}
	var spent *spentClaimError
	switch {
	case errors.Is(err, errPromised):
		refusal.Nominated = a.pod.Status.NominatedNodeName
		return refusal
	case errors.As(err, &spent):
		refusal.Release = spent.release
	}
	nodes := len(a.cluster.nodes())
	refusal.Message = unavailable(nodes, err.Error()) + " preemption: " + unavailable(nodes, tally{notHelpful: nodes}.String())
	return refusal
}

// unavailable uses stock's words, which dashboards and autoscalers parse.
func unavailable(nodes int, why string) string {
	return fmt.Sprintf("0/%d nodes are available: %s.", nodes, why)
}

// A tally counts nodes by the reason that they were refused.
type tally map[string]int

func (t tally) add(reasons string) {
	for reason := range strings.SplitSeq(reasons, "\n") {
		t[reason]++
	}
}

func (t tally) String() string {
	var parts []string
	for reason, count := range t {
		parts = append(parts, fmt.Sprint(count, " ", reason))
	}
	slices.Sort(parts)
	return strings.Join(parts, ", ")
}
