//go:build linux

package network

import (
	"fmt"
	"net/netip"
)

// A pool hands out the addresses of one range in a circle. A freed address thus
// rests as long as possible, while the cluster learns that its pod is gone.
type pool struct {
	prefix netip.Prefix
	last   netip.Addr // the search for a free address starts after this one
}

func newPool(r netip.Prefix, held map[netip.Addr]bool) (*pool, error) {
	if !r.IsValid() || r.Addr().Is4In6() || r.Addr().BitLen()-r.Bits() < 2 {
		return nil, fmt.Errorf("pod range %v: want an IPv4 or IPv6 range of at least four addresses", r)
	}
	p := &pool{prefix: r.Masked(), last: gateway(r)}
	for a := range held {
		if r.Contains(a) && p.last.Less(a) {
			p.last = a
		}
	}
	return p, nil
}

// gateway is the node's own address in its pod range.
func gateway(r netip.Prefix) netip.Addr { return r.Masked().Addr().Next() }

func (p *pool) take(held map[netip.Addr]bool) (netip.Addr, error) {
	// One more try than there are held addresses finds a free one, if any exists.
	for range len(held) + 1 {
		p.last = p.last.Next()
		if !p.prefix.Contains(p.last.Next()) { // some software takes the last address for broadcast
			p.last = gateway(p.prefix).Next()
		}
		if !held[p.last] {
			return p.last, nil
		}
	}
	return netip.Addr{}, fmt.Errorf("no free address in this node's pod range %v; delete pods or give the node a larger range", p.prefix)
}

func takeAddresses(pools []*pool, held map[netip.Addr]bool) ([]linkEnds, error) {
	var ends []linkEnds
	for _, p := range pools {
		a, err := p.take(held)
		if err != nil {
			return nil, err
		}
		ends = append(ends, linkEnds{pod: a, node: gateway(p.prefix)})
	}
	return ends, nil
}
