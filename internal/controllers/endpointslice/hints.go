package endpointslice

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/store"
)

// addHints tells proxies which of the ready endpoints are near their clients.
func addHints(v *control.View, svc *corev1.Service, endpoints []*discoveryv1.Endpoint) {
	ready := workload.Filter(endpoints, func(e *discoveryv1.Endpoint) bool { return *e.Conditions.Ready })
	mode := cmp.Or(svc.Annotations[corev1.DeprecatedAnnotationTopologyAwareHints], svc.Annotations[corev1.AnnotationTopologyMode])
	if strings.EqualFold(mode, "auto") {
		shareAmongZones(ready, zoneShares(v))
		return
	}
	preference := ptr.Deref(svc.Spec.TrafficDistribution, "")
	if preference == "" {
		return
	}
	for _, e := range ready { // each preference is for the same zone, at the least
		if e.Zone != nil {
			hintZone(e, *e.Zone)
		}
		if preference == corev1.ServiceTrafficDistributionPreferSameNode && e.NodeName != nil {
			e.Hints = cmp.Or(e.Hints, &discoveryv1.EndpointHints{})
			e.Hints.ForNodes = []discoveryv1.ForNode{{Name: *e.NodeName}}
		}
	}
}

// maxLoad is how much more than its share of traffic an endpoint may be expected to take.
const maxLoad = 1.2

// shareAmongZones gives each zone endpoints in proportion to its share of clients, its own first.
// It gives no hints at all if some zone would overload the endpoints that it gets.
func shareAmongZones(endpoints []*discoveryv1.Endpoint, shares map[string]float64) {
	if len(shares) < 2 || slices.ContainsFunc(endpoints, func(e *discoveryv1.Endpoint) bool { return e.Zone == nil }) {
		return
	}
	lacking, spareCount := map[string]int{}, len(endpoints)
	for zone, share := range shares {
		lacking[zone] = int(math.Ceil(share * float64(len(endpoints)) / maxLoad))
		spareCount -= lacking[zone]
	}
	if spareCount < 0 {
		return
	}
	var spare []*discoveryv1.Endpoint
	for _, e := range endpoints {
		hintZone(e, *e.Zone)
		if lacking[*e.Zone]--; lacking[*e.Zone] < 0 {
			spare = append(spare, e)
		}
	}
	for _, zone := range slices.Sorted(maps.Keys(lacking)) {
		for range lacking[zone] {
			hintZone(spare[0], zone)
			spare = spare[1:]
		}
	}
}

// zoneShares estimates where clients are from the nodes' processors. It is empty if a node is in no zone.
func zoneShares(v *control.View) map[string]float64 {
	shares, total := map[string]float64{}, 0.0
	for _, node := range store.List[*corev1.Node](v, "") {
		if capacity := float64(capacityOf(node)); capacity > 0 {
			shares[zoneOf(node)] += capacity
			total += capacity
		}
	}
	if shares[""] > 0 {
		return nil
	}
	for zone := range shares {
		shares[zone] /= total
	}
	return shares
}

// capacityOf returns the millicores that a node has for clients.
func capacityOf(node *corev1.Node) int64 {
	_, controlPlane := node.Labels["node-role.kubernetes.io/control-plane"]
	if controlPlane || !slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	}) {
		return 0
	}
	return node.Status.Allocatable.Cpu().MilliValue()
}

func zoneOf(node *corev1.Node) string { return node.Labels[corev1.LabelTopologyZone] }

func hintZone(e *discoveryv1.Endpoint, zone string) {
	e.Hints = &discoveryv1.EndpointHints{ForZones: []discoveryv1.ForZone{{Name: zone}}}
}
