package nodeipam

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
)

// Masks are the prefix lengths of a node's ranges.
type Masks struct {
	IPv4, IPv6 int
	Only       int // if not 0, it stands for both, in a cluster with one IP family
}

func (m Masks) of(r netip.Prefix) int {
	if r.Addr().Is4() {
		return cmp.Or(m.Only, m.IPv4)
	}
	return cmp.Or(m.Only, m.IPv6)
}

// Check reports masks that can't divide the cluster's pod ranges.
func (m Masks) Check(ranges []netip.Prefix) error {
	if m.Only != 0 && len(ranges) > 1 {
		return errors.New("--node-cidr-mask-size can't serve two IP families; use --node-cidr-mask-size-ipv4 and --node-cidr-mask-size-ipv6")
	}
	for _, r := range ranges {
		if bits := m.of(r); bits < r.Bits() || bits > r.Addr().BitLen() {
			return fmt.Errorf("--cluster-cidr %s has no /%d for a node; set --node-cidr-mask-size from %d to %d", r, bits, r.Bits(), r.Addr().BitLen())
		}
	}
	return nil
}

// A pool hands out the free parts of a range, lowest first.
type pool struct {
	whole netip.Prefix
	next  netip.Prefix
	taken []netip.Prefix // sorted; those that next has passed are dropped
}

func newPool(whole netip.Prefix, bits int, taken []string) *pool {
	p := &pool{whole: whole, next: netip.PrefixFrom(whole.Masked().Addr(), bits)}
	for _, text := range taken {
		if r, err := netip.ParsePrefix(text); err == nil && r.Overlaps(whole) {
			p.taken = append(p.taken, r.Masked())
		}
	}
	slices.SortFunc(p.taken, netip.Prefix.Compare)
	return p
}

func (p *pool) take() (netip.Prefix, bool) {
	for p.whole.Contains(p.next.Addr()) {
		switch {
		case len(p.taken) > 0 && p.taken[0].Overlaps(p.next):
			p.skip(netip.PrefixFrom(p.next.Addr(), min(p.next.Bits(), p.taken[0].Bits())))
		case len(p.taken) > 0 && p.taken[0].Addr().Less(p.next.Addr()):
			p.taken = p.taken[1:]
		default:
			free := p.next
			p.skip(free)
			return free, true
		}
	}
	return netip.Prefix{}, false
}

// skip moves next to the first address after r.
func (p *pool) skip(r netip.Prefix) {
	bytes := r.Addr().AsSlice()
	for bit := r.Bits(); bit < 8*len(bytes); bit++ {
		bytes[bit/8] |= 0x80 >> (bit % 8)
	}
	last, _ := netip.AddrFromSlice(bytes)
	p.next = netip.PrefixFrom(last.Next(), p.next.Bits())
}
