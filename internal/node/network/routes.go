//go:build linux

package network

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Each route that we add carries one of these as its protocol, which tells it from everyone else's.
const (
	podRoutes netlink.RouteProtocol = 112 + iota
	serviceRoutes
	claimRoutes
)

// routesFor turns a plan into routes. tunnel is the index of the VXLAN link.
func routesFor(p plan, tunnel int) (routes []netlink.Route) {
	for _, r := range p.own { // or a packet for a pod that has gone would follow the default route
		routes = append(routes, netlink.Route{Dst: ipNet(r), Type: unix.RTN_UNREACHABLE})
	}
	for _, path := range p.paths {
		route := netlink.Route{Dst: ipNet(path.pods), Gw: path.node.AsSlice()}
		if path.tunnel {
			route.Gw, route.LinkIndex, route.Flags = gateway(path.pods).AsSlice(), tunnel, unix.RTNH_F_ONLINK
		}
		routes = append(routes, route)
	}
	return routes
}

// setRoutes makes want the only routes of their owner. One that fails does not hold up the others.
func setRoutes(owner netlink.RouteProtocol, want []netlink.Route) error {
	have, err := listWhole(func() ([]netlink.Route, error) {
		return netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Protocol: owner}, netlink.RT_FILTER_PROTOCOL|netlink.RT_FILTER_TABLE)
	})
	if err != nil {
		return fmt.Errorf("list routes: %w", err)
	}
	stale := map[netip.Prefix]netlink.Route{}
	for _, route := range have {
		stale[prefixOf(route.Dst)] = route
	}
	var errs []error
	wanted := map[netip.Prefix]bool{}
	for _, route := range want {
		to := prefixOf(route.Dst)
		if old, ok := stale[to]; wanted[to] || ok && old.Gw.Equal(route.Gw) && old.Type == max(route.Type, unix.RTN_UNICAST) {
			wanted[to] = true
			continue
		}
		wanted[to], route.Protocol = true, owner
		add := netlink.RouteAdd // which refuses to displace someone else's route
		if _, ours := stale[to]; ours {
			add = netlink.RouteReplace
		}
		if err := add(&route); errors.Is(err, unix.EEXIST) {
			errs = append(errs, fmt.Errorf("this machine has a route to %s already; remove it, or give the cluster other ranges", to))
		} else if err != nil {
			errs = append(errs, fmt.Errorf("add a route to %s: %w", to, err))
		}
	}
	for to, route := range stale {
		if route.Flags = 0; !wanted[to] { // the kernel reports flags that it does not accept
			if err := netlink.RouteDel(&route); err != nil && !errors.Is(err, unix.ESRCH) {
				errs = append(errs, fmt.Errorf("delete the route to %s: %w", to, err))
			}
		}
	}
	return errors.Join(errs...)
}

// isSubnet recognises the route that the kernel adds for a subnet that the machine is on.
func isSubnet(route netlink.Route) bool {
	r := prefixOf(route.Dst)
	return route.Table == unix.RT_TABLE_MAIN && route.Gw == nil && route.Type == unix.RTN_UNICAST &&
		(route.Protocol == unix.RTPROT_KERNEL || route.Protocol == unix.RTPROT_RA) && r.Addr().IsGlobalUnicast() && !r.IsSingleIP()
}

func subnets() (links []netip.Prefix, err error) {
	routes, err := listWhole(func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, fmt.Errorf("list routes: %w", err)
	}
	for _, route := range routes {
		if isSubnet(route) {
			links = append(links, prefixOf(route.Dst))
		}
	}
	return links, nil
}

// OnRouteLoss calls lost, until ctx ends, whenever a route of ours may need putting back: it
// was deleted, or a subnet came or went. (A link that goes down takes its routes with it silently.)
func OnRouteLoss(ctx context.Context, lost func()) {
	for ctx.Err() == nil {
		updates := make(chan netlink.RouteUpdate)
		subscription, unsubscribe := context.WithCancel(ctx)
		if netlink.RouteSubscribe(updates, subscription.Done()) == nil {
			lost()                   // whatever happened before now went unheard
			for u := range updates { // closed if we fall behind
				if isSubnet(u.Route) || u.Type == unix.RTM_DELROUTE && u.Protocol >= podRoutes && u.Protocol <= claimRoutes {
					lost()
				}
			}
		}
		unsubscribe()
		select {
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
	}
}
