//go:build linux

package nft

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
)

// A Flow is a stream of UDP packets that the kernel tracks as a connection.
type Flow struct {
	Asked   netip.AddrPort // where the client sends
	Reached netip.AddrPort // where the packets end up
}

// ForgetFlows makes the next packet of each stale flow meet the rules afresh.
// UDP has no close, so a client that keeps sending would otherwise be tied for
// ever to the choice that was made for its first packet.
func ForgetFlows(f Family, stale func(Flow) bool) (err error) {
	for range 3 {
		_, err = netlink.ConntrackDeleteFilters(netlink.ConntrackTable, netlink.InetFamily(f), flowFilter(stale))
		if !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	if err != nil {
		return fmt.Errorf("forget stale UDP flows: %w", err)
	}
	return nil
}

type flowFilter func(Flow) bool

func (stale flowFilter) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	return Protocol(flow.Forward.Protocol) == UDP && stale(Flow{
		Asked:   addrPort(flow.Forward.DstIP, flow.Forward.DstPort),
		Reached: addrPort(flow.Reverse.SrcIP, flow.Reverse.SrcPort),
	})
}

func addrPort(ip net.IP, port uint16) netip.AddrPort {
	a, _ := netip.AddrFromSlice(ip)
	return netip.AddrPortFrom(a.Unmap(), port)
}
