package placement

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
)

// A node is a Node with the totals of its pods.
type node struct {
	index        int // in the layout
	*corev1.Node     // nil if pods name a node that doesn't exist
	name         string
	allocatable  amounts

	pods      []*pod
	requested amounts
	weight    weight
	ports     []hostPort
}

func (n *node) add(p *pod) {
	n.pods = append(n.pods, p)
	n.tally(p, +1)
	n.ports = append(n.ports, p.ports...)
}

func (n *node) remove(p *pod) {
	n.pods = without(n.pods, p)
	n.tally(p, -1)
	for _, port := range p.ports {
		i := slices.Index(n.ports, port)
		n.ports = slices.Delete(n.ports, i, i+1)
	}
}

func without(pods []*pod, p *pod) []*pod {
	return slices.DeleteFunc(pods, func(other *pod) bool { return other == p })
}

func (n *node) tally(p *pod, sign int64) {
	n.requested.add(p.requests, sign)
	n.weight.cpu += sign * p.weight.cpu
	n.weight.memory += sign * p.weight.memory
}

// sketch returns a copy on which to try out adding and removing pods.
func (n *node) sketch() *node {
	copied := *n
	copied.pods, copied.ports, copied.requested.other = slices.Clone(n.pods), slices.Clone(n.ports), maps.Clone(n.requested.other)
	return &copied
}

// A pod is a Pod that is on a node, or is about to be.
type pod struct {
	*corev1.Pod
	*footprint
	node *node
}

// A footprint is what a pod means for the placing of others. It never changes, so pods can share one.
type footprint struct {
	namespace string
	labels    map[string]string
	digest    digest // of labels
	priority  int32
	leaving   bool
	requests  amounts
	weight    weight
	ports     []hostPort
	terms     *terms // nil if it has none
}

// footprintOf takes what can't have changed from the footprint of an earlier version, if there is one.
func footprintOf(obj *corev1.Pod, earlier *footprint) *footprint {
	f := &footprint{
		namespace: obj.Namespace, labels: obj.Labels, priority: corev1helpers.PodPriority(obj), leaving: obj.DeletionTimestamp != nil,
		digest: digestOf(obj.Labels), requests: requestsOf(obj), weight: weightOf(obj),
	}
	if earlier != nil {
		f.ports, f.terms = earlier.ports, earlier.terms
	} else {
		f.ports, f.terms = hostPortsOf(obj), termsOf(obj)
	}
	return f
}

func (f *footprint) equal(g *footprint) bool {
	return f.leaving == g.leaving && f.weight == g.weight && f.requests.equal(g.requests) && maps.Equal(f.labels, g.labels)
}
