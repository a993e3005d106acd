//go:build linux

package proxy

import (
	"cmp"
	"net/netip"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/node/network/nft"
	"proa.dev/proa/internal/node/order"
)

// A place is where this node is.
type place struct{ node, zone string }

// An endpoint is one pod's port, as seen from this node.
type endpoint struct {
	netip.AddrPort
	ready bool // otherwise it is shutting down, but still serves
	local bool
	// hairpin is set if the endpoint may be a pod on this node, and so a client of its own.
	hairpin    bool
	node, zone hint
}

// A hint is the control plane's advice on who should use an endpoint.
type hint int

const (
	noHint hint = iota
	forOthers
	forUs
)

// backends are the endpoints that share a frontend's connections.
type backends struct {
	endpoints []endpoint
	// elsewhere says that there are none here, but some on other nodes. A client
	// is then left to retry, not refused, as its load balancer is about to notice.
	elsewhere bool
}

// anywhere chooses for the traffic policy Cluster: the nearest ready endpoints that the hints allow.
func anywhere(all []endpoint) backends {
	usable := preferReady(all)
	for _, hintOf := range []func(endpoint) hint{func(e endpoint) hint { return e.node }, func(e endpoint) hint { return e.zone }} {
		// Hints that are only partly there would overload the endpoints that have them.
		complete := !slices.ContainsFunc(usable, func(e endpoint) bool { return hintOf(e) == noHint || !e.ready })
		if near := keep(usable, func(e endpoint) bool { return hintOf(e) == forUs }); complete && len(near) > 0 {
			return backends{endpoints: near}
		}
	}
	return backends{endpoints: usable}
}

// onThisNode chooses for the traffic policy Local.
func onThisNode(all []endpoint) backends {
	local := preferReady(keep(all, func(e endpoint) bool { return e.local }))
	return backends{endpoints: local, elsewhere: len(local) == 0 && len(all) > 0}
}

// preferReady falls back on endpoints that are shutting down, which beats failing.
func preferReady(all []endpoint) []endpoint {
	if ready := keep(all, func(e endpoint) bool { return e.ready }); len(ready) > 0 {
		return ready
	}
	return all
}

// endpointsOf gathers the endpoints that can serve a Service's port, in address order.
func endpointsOf(all []*discoveryv1.EndpointSlice, f nft.Family, portName string, here place) (endpoints []endpoint) {
	for _, slice := range all {
		i := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool { return ptr.Deref(p.Name, "") == portName && p.Port != nil })
		if i < 0 || slice.AddressType == discoveryv1.AddressTypeFQDN {
			continue
		}
		for _, e := range slice.Endpoints {
			ready := ptr.Deref(e.Conditions.Ready, true)
			draining := ptr.Deref(e.Conditions.Serving, true) && ptr.Deref(e.Conditions.Terminating, false)
			// An endpoint's addresses are interchangeable, and only the first has a defined meaning.
			if addrs := parseAddrs(e.Addresses); len(addrs) > 0 && nft.FamilyOf(addrs[0]) == f && (ready || draining) {
				endpoints = append(endpoints, seenFrom(here, e, netip.AddrPortFrom(addrs[0], uint16(*slice.Ports[i].Port)), ready))
			}
		}
	}
	// An endpoint on its way from one slice to another may be in both.
	slices.SortFunc(endpoints, func(a, b endpoint) int {
		return cmp.Or(a.Compare(b.AddrPort), order.FalseFirst(b.ready, a.ready), order.FalseFirst(b.local, a.local))
	})
	return slices.CompactFunc(endpoints, func(a, b endpoint) bool { return a.AddrPort == b.AddrPort })
}

func seenFrom(here place, e discoveryv1.Endpoint, at netip.AddrPort, ready bool) endpoint {
	hints, local := ptr.Deref(e.Hints, discoveryv1.EndpointHints{}), ptr.Deref(e.NodeName, "") == here.node
	return endpoint{
		AddrPort: at, ready: ready, local: local, hairpin: local || e.NodeName == nil,
		node: hintFor(discoveryv1.ForNode{Name: here.node}, hints.ForNodes),
		zone: hintFor(discoveryv1.ForZone{Name: here.zone}, hints.ForZones),
	}
}

func hintFor[T comparable](us T, meant []T) hint {
	switch {
	case len(meant) == 0:
		return noHint
	case slices.Contains(meant, us):
		return forUs
	}
	return forOthers
}

func keep(all []endpoint, wanted func(endpoint) bool) []endpoint {
	return slices.DeleteFunc(slices.Clone(all), func(e endpoint) bool { return !wanted(e) })
}
