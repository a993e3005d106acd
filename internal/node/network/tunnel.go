//go:build linux

package network

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"proa.dev/proa/internal/node/network/nft"
)

// One VXLAN link leads to every node that is not a neighbour. It learns nothing
// from traffic: a route names the far node's gateway address, a neighbour entry
// turns that into a hardware address, and a forwarding entry turns that into the node's address.
const (
	tunnelLink = "proa-vxlan"
	tunnelPort = 8472
	tunnelID   = 112
)

// tunnelMAC is derived from the node's address, so nodes need not publish it.
func tunnelMAC(node netip.Addr) net.HardwareAddr {
	sum := sha256.Sum256(node.AsSlice())
	return append(net.HardwareAddr{0x02}, sum[:5]...)
}

// tunnelGuard lets only nodes use the tunnel, as whoever can may claim any source address.
func tunnelGuard(p plan, f nft.Family) nft.Content {
	from := nft.Set{Name: "tunnel-peers", Key: []nft.Field{f.Source()}}
	to := nft.Set{Name: from.Name, Key: []nft.Field{f.Destination()}}
	if len(p.tunnels()) == 0 {
		return nft.Content{}
	}
	var peers []nft.Element
	for _, path := range p.tunnels() {
		if nft.FamilyOf(path.node) == f {
			peers = append(peers, nft.Element{Set: from.Name, Key: nft.Addr(path.node)})
		}
	}
	vxlan := nft.All(nft.Transport().Is(nft.UDP.Data()), nft.DestinationPort().Is(nft.Port(tunnelPort)))
	return nft.Content{Sets: []nft.Set{from}, Elements: peers, Chains: []nft.Chain{
		{Name: "tunnel-entry", Hook: nft.Input.Filter(0), Rules: []nft.Rule{nft.All(vxlan, from.Lacks(), nft.Drop())}},
		// Masquerading would make a pod's packet look like this node's.
		{Name: "tunnel-relay", Hook: nft.Forward.Filter(0), Rules: []nft.Rule{nft.All(vxlan, to.Has(), nft.Drop())}},
	}}
}

// setTunnel makes, updates or removes the VXLAN link, and returns its index.
func setTunnel(self netip.Addr, p plan) (index int, err error) {
	old, err := findLink(tunnelLink)
	if err != nil {
		return 0, err
	}
	tunnels := p.tunnels()
	if old != nil && (len(tunnels) == 0 || !bytes.Equal(old.Attrs().HardwareAddr, tunnelMAC(self))) {
		err = deleteLink(tunnelLink)
	}
	if len(tunnels) == 0 || err != nil {
		return 0, err
	}
	want := &netlink.Vxlan{LinkAttrs: named(tunnelLink), VxlanId: tunnelID, Port: tunnelPort, SrcAddr: self.AsSlice(), UDPCSum: true}
	want.HardwareAddr, want.MTU = tunnelMAC(self), tunnelMTU(tunnels[0].node)
	link, err := ensureLink(want)
	if err != nil {
		return 0, err
	}
	index = link.Attrs().Index
	var errs []error
	for _, r := range p.own { // what the node sends from this address is answered through the tunnel too
		errs = append(errs, netlink.AddrReplace(link, hostAddr(gateway(r))))
	}
	var neighbours, forwarding []netlink.Neigh
	for _, path := range tunnels {
		mac := tunnelMAC(path.node)
		neighbours = append(neighbours, netlink.Neigh{IP: gateway(path.pods).AsSlice(), HardwareAddr: mac})
		forwarding = append(forwarding, netlink.Neigh{IP: path.node.AsSlice(), HardwareAddr: mac, Family: unix.AF_BRIDGE, Flags: netlink.NTF_SELF})
	}
	errs = append(errs, setNeighbours(index, unix.AF_UNSPEC, neighbours), setNeighbours(index, unix.AF_BRIDGE, forwarding))
	if err := errors.Join(errs...); err != nil {
		return index, fmt.Errorf("set up %s: %w", tunnelLink, err)
	}
	return index, nil
}

// tunnelMTU is what the link towards peer leaves after the tunnel's headers.
func tunnelMTU(peer netip.Addr) int {
	mtu, overhead := 1500, 50
	if peer.Is6() {
		overhead = 70
	}
	if routes, err := netlink.RouteGet(peer.AsSlice()); err == nil && len(routes) > 0 {
		if link, err := netlink.LinkByIndex(routes[0].LinkIndex); err == nil {
			mtu = link.Attrs().MTU
		}
	}
	return mtu - overhead
}

// setNeighbours makes want the link's only permanent entries in one table.
func setNeighbours(link, family int, want []netlink.Neigh) error {
	have, err := netlink.NeighList(link, family)
	errs := []error{err}
	lacks := func(list []netlink.Neigh, n netlink.Neigh) bool {
		return !slices.ContainsFunc(list, func(m netlink.Neigh) bool { return m.IP.Equal(n.IP) && bytes.Equal(m.HardwareAddr, n.HardwareAddr) })
	}
	for _, n := range have {
		if n.State&netlink.NUD_PERMANENT != 0 && lacks(want, n) {
			errs = append(errs, netlink.NeighDel(&n))
		}
	}
	for _, n := range want {
		if n.LinkIndex, n.State = link, netlink.NUD_PERMANENT; lacks(have, n) {
			errs = append(errs, netlink.NeighSet(&n))
		}
	}
	return errors.Join(errs...)
}
