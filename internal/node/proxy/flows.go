//go:build linux

package proxy

import (
	"errors"
	"net/netip"
	"slices"

	"proa.dev/proa/internal/node/network"
	"proa.dev/proa/internal/node/network/nft"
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

// moveFlows cuts the UDP flows to suspect frontends that do not end at a current endpoint.
func (p *proxy) moveFlows() error {
	if len(p.suspect) == 0 {
		return nil
	}
	own, err := network.OwnAddresses()
	for _, anyAddr := range []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
		for f := range p.suspect {
			if f.family() == nft.FamilyOf(anyAddr) { // a pass over all flows is costly, so there is one per family at most
				err = errors.Join(err, nft.ForgetFlows(f.family(), func(flow nft.Flow) bool {
					asked := frontend{flow.Asked, nft.UDP}
					if _, known := p.claims[asked]; !known && !p.suspect[asked] && own[asked.Addr()] {
						asked.AddrPort = netip.AddrPortFrom(anyAddr, asked.Port())
					}
					return p.suspect[asked] && !p.routeOf(asked).reaches(flow.Reached)
				}))
				break
			}
		}
	}
	if err == nil {
		clear(p.suspect)
	}
	return err
}
