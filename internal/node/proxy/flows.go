//go:build linux

package proxy

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"proa.dev/proa/internal/node/network"
	"proa.dev/proa/internal/node/network/nft"
	"proa.dev/proa/internal/node/wake"
)

func (r route) reaches(to netip.AddrPort) bool {
	return slices.ContainsFunc(r.endpoints(), func(e endpoint) bool { return e.AddrPort == to })
}

func (r route) endpoints() []endpoint {
	if r.outside == nil {
		return r.backends.endpoints
	}
	return slices.Concat(r.backends.endpoints, r.outside.endpoints)
}

// strandsFlows reports whether a change of route can leave UDP flows going to
// the wrong place: to an endpoint that has left or, if they began early, to none.
func strandsFlows(before, after route) bool {
	if len(before.endpoints()) == 0 {
		return after.protocol == nft.UDP && len(after.endpoints()) > 0
	}
	return before.protocol == nft.UDP && slices.ContainsFunc(before.endpoints(), func(e endpoint) bool { return !after.reaches(e.AddrPort) })
}

// A mover cuts the UDP flows that do not end at a current endpoint. It has a
// loop of its own, as a pass over the kernel's flows would hold up the next change.
type mover struct {
	loop wake.Signal

	mu      sync.Mutex
	pending map[frontend]route
}

// check takes the routes of frontends that may have stale flows, once the kernel has them.
func (m *mover) check(routes map[frontend]route) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.Copy(m.pending, routes)
	m.loop.Send()
}

func (m *mover) move() error {
	m.mu.Lock()
	routes := m.pending
	m.pending = map[frontend]route{}
	m.mu.Unlock()
	err := forgetStaleFlows(routes)
	if err != nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		maps.Copy(routes, m.pending)
		m.pending = routes
	}
	return err
}

func forgetStaleFlows(routes map[frontend]route) error {
	anyAddr := map[nft.Family]netip.Addr{nft.IPv4: netip.IPv4Unspecified(), nft.IPv6: netip.IPv6Unspecified()}
	families := map[nft.Family]bool{}
	for f := range routes {
		families[f.family()] = true
	}
	own, err := network.OwnAddresses()
	for family := range families {
		err = errors.Join(err, nft.ForgetFlows(family, func(flow nft.Flow) bool {
			r, ok := routes[frontend{flow.Asked, nft.UDP}]
			if !ok && own[flow.Asked.Addr()] {
				r, ok = routes[frontend{netip.AddrPortFrom(anyAddr[family], flow.Asked.Port()), nft.UDP}]
			}
			return ok && !r.reaches(flow.Reached)
		}))
	}
	return err
}
