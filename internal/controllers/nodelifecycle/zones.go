package nodelifecycle

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/store"
)

// excludeLabel marks a node whose failure says nothing about its zone.
const excludeLabel = "node.kubernetes.io/exclude-disruption"

// A zone is the nodes that may fail together.
type zone struct {
	nodes         []*corev1.Node
	ready, failed int
}

// A contact is since when the control plane has been hearing from some node.
type contact struct {
	since    time.Time
	refusals int // plans in a row that have failed
}

// NewEviction returns the controller that gives failed nodes the NoExecute taints that drive their pods away.
func NewEviction(c Config) control.Controller {
	return control.Single("node-eviction", c.planEviction).As("node-controller").Ignoring(changesNoZone)
}

func (c Config) planEviction(v *control.View) []control.Action {
	zones := zonesOf(v)
	// When every node looks dead, it is more likely the control plane that is cut off.
	cutOff := !slices.ContainsFunc(zones, func(z *zone) bool { return !z.down() })
	last := control.Recall[contact](v)
	if cutOff {
		last.since = time.Time{}
	} else if last.since.IsZero() {
		last.since = v.Now()
	}
	if last.refusals++; v.LastFailure() == nil {
		last.refusals = 0
	}
	var writes []control.Action
	for _, z := range zones {
		var waiting []*corev1.Node
		for _, node := range z.nodes {
			switch has, deserves := evictionTaint(node), deservedTaint(node); {
			case has != nil && cutOff:
				writes = append(writes, retaint(v, node, ""))
			case has != nil:
				writes = append(writes, retaint(v, node, deserves))
			case deserves != "" && !cutOff:
				waiting = append(waiting, node)
			}
		}
		// The first node to get through again is soon followed by the others.
		if len(waiting) > 0 && v.Reached(last.since.Add(c.Grace)) {
			slices.SortStableFunc(waiting, func(a, b *corev1.Node) int { return failedAt(a).Compare(failedAt(b)) })
			skip := last.refusals % len(waiting) // so that a node that can't be written holds up no other
			waiting = slices.Concat(waiting[skip:], waiting[:skip])
			for _, node := range waiting[:min(len(waiting), z.allowance(v, c.rateIn(z)))] {
				writes = append(writes, retaint(v, node, deservedTaint(node)))
			}
		}
	}
	return []control.Action{control.Each(writes...)}
}

// rateIn returns how many nodes a second may be tainted. A zone that is wholly down has lost power,
// and its pods had better move. One that is mostly down may have a network fault, which eviction would make worse.
func (c Config) rateIn(z *zone) float64 {
	size := z.ready + z.failed
	switch {
	case z.down() || z.failed < 3 || float64(z.failed) < c.UnhealthyShare*float64(size):
		return c.Rate
	case size > c.LargeZone:
		return c.SecondaryRate
	}
	return 0
}

// allowance returns how many more nodes may be tainted now. The taints carry their times, so a restart earns none.
func (z *zone) allowance(v *control.View, rate float64) int {
	if rate == 0 {
		return 0
	}
	const aYear = 365 * 24 * 3600
	allowed := int(min(max(rate, 1), float64(len(z.nodes))))
	window := time.Duration(min(float64(allowed)/rate, aYear) * float64(time.Second))
	for _, node := range z.nodes {
		if t := evictionTaint(node); t != nil && t.TimeAdded != nil && !t.TimeAdded.After(v.Now()) && !v.Reached(t.TimeAdded.Add(window)) {
			allowed--
		}
	}
	return max(allowed, 0)
}

func (z *zone) down() bool { return z.ready == 0 && z.failed > 0 }

func zonesOf(v *control.View) (zones []*zone) {
	byName := map[[2]string]*zone{}
	for _, node := range store.List[*corev1.Node](v, "") {
		name := [2]string{node.Labels[corev1.LabelTopologyRegion], node.Labels[corev1.LabelTopologyZone]}
		if byName[name] == nil {
			byName[name] = &zone{}
			zones = append(zones, byName[name])
		}
		z := byName[name]
		z.nodes = append(z.nodes, node)
		switch _, excluded := node.Labels[excludeLabel]; {
		case excluded:
		case Ready(node):
			z.ready++
		default:
			z.failed++
		}
	}
	return zones
}

func deservedTaint(node *corev1.Node) string {
	switch statusOf(node, corev1.NodeReady) {
	case corev1.ConditionFalse:
		return corev1.TaintNodeNotReady
	case corev1.ConditionUnknown:
		return corev1.TaintNodeUnreachable
	}
	return ""
}

func evictionTaint(node *corev1.Node) *corev1.Taint {
	for i, t := range node.Spec.Taints {
		if t.Effect == corev1.TaintEffectNoExecute && (t.Key == corev1.TaintNodeNotReady || t.Key == corev1.TaintNodeUnreachable) {
			return &node.Spec.Taints[i]
		}
	}
	return nil
}

// retaint leaves a node with the one of the two eviction taints that has this key, or with neither.
func retaint(v *control.View, node *corev1.Node, key string) control.Action {
	return control.Update(node, func(node *corev1.Node) {
		for _, k := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
			setTaint(v, node, k, corev1.TaintEffectNoExecute, k == key)
		}
	})
}

func failedAt(node *corev1.Node) time.Time {
	return conditionOf(node, corev1.NodeReady).LastTransitionTime.Time
}

// changesNoZone is true of heartbeats, each of which would otherwise cost a look at every node.
func changesNoZone(e *store.Event) bool {
	if e.Old == nil || e.New == nil {
		return false
	}
	was, is := e.Old.Object.(*corev1.Node), e.New.Object.(*corev1.Node)
	return statusOf(was, corev1.NodeReady) == statusOf(is, corev1.NodeReady) && maps.Equal(was.Labels, is.Labels) &&
		slices.EqualFunc(was.Spec.Taints, is.Spec.Taints, func(a, b corev1.Taint) bool { return a.MatchTaint(&b) })
}
