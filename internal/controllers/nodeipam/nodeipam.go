// Package nodeipam gives each node a range of addresses for its pods.
//
// The nodes themselves are the record of what is taken, so there is nothing to rebuild after a
// restart and nothing to leak. One task decides for all nodes, so no range is given twice.
package nodeipam

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/store"
)

// New returns a controller that divides the cluster's pod ranges, which masks.Check has accepted.
func New(ranges []netip.Prefix, masks Masks) control.Controller {
	return control.Single("node", func(v *control.View) []control.Action {
		if len(ranges) == 0 {
			return nil
		}
		return plan(v, ranges, masks)
	}).Ignoring(keepsItsRanges)
}

func plan(v *control.View, ranges []netip.Prefix, masks Masks) []control.Action {
	var taken []string
	var waiting []*corev1.Node
	for _, node := range store.List[*corev1.Node](v, "") {
		taken = append(taken, node.Spec.PodCIDRs...)
		if len(node.Spec.PodCIDRs) == 0 && node.DeletionTimestamp == nil {
			waiting = append(waiting, node)
		}
	}
	if len(waiting) == 0 {
		return nil
	}
	for _, services := range store.List[*networkingv1.ServiceCIDR](v, "") {
		taken = append(taken, services.Spec.CIDRs...)
	}
	var pools []*pool
	for _, r := range ranges {
		pools = append(pools, newPool(r, masks.of(r), taken))
	}
	var actions []control.Action
	for _, node := range waiting {
		actions = append(actions, assign(node, pools))
	}
	return []control.Action{control.Each(actions...)}
}

func assign(node *corev1.Node, pools []*pool) control.Action {
	var ranges []string
	for _, p := range pools {
		free, found := p.take()
		if !found {
			return control.Normal(node, "CIDRNotAvailable",
				"No /%d is free in %s; remove a node, or widen --cluster-cidr", p.next.Bits(), p.whole)
		}
		ranges = append(ranges, free.String())
	}
	return control.Update(node, func(n *corev1.Node) { n.Spec.PodCIDR, n.Spec.PodCIDRs = ranges[0], ranges })
}

func keepsItsRanges(e *store.Event) bool {
	if e.Old == nil || e.New == nil {
		return false
	}
	node, isNode := e.New.Object.(*corev1.Node)
	return isNode && slices.Equal(node.Spec.PodCIDRs, e.Old.Object.(*corev1.Node).Spec.PodCIDRs)
}
