//go:build linux

package network

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// podLinkPrefix starts the name of the node's end of every pod's link, and of no other link.
const podLinkPrefix = "proa_"

// linkEnds are the addresses, in one family, at the two ends of a pod's link.
type linkEnds struct{ pod, node netip.Addr }

func linkName(podID string) string {
	sum := sha256.Sum256([]byte(podID))
	return podLinkPrefix + hex.EncodeToString(sum[:5])
}

// plug joins the namespace at netnsPath to this one with a veth pair.
func plug(name, netnsPath string, ends []linkEnds) error {
	ns, err := netns.GetFromPath(netnsPath)
	if err != nil {
		return fmt.Errorf("open network namespace %s: %w", netnsPath, err)
	}
	defer ns.Close()
	inPod, err := netlink.NewHandleAt(ns, unix.NETLINK_ROUTE)
	if err != nil {
		return fmt.Errorf("enter network namespace %s: %w", netnsPath, err)
	}
	defer inPod.Close()
	onNode, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer onNode.Close()

	outer := netlink.NewVeth(netlink.NewLinkAttrs())
	outer.Name, outer.NumTxQueues, outer.NumRxQueues = name, 1, 1
	// udev replaces a hardware address that the kernel chose, but not one that we did.
	outer.HardwareAddr = net.HardwareAddr{0xee, 0xee, 0xee, 0xee, 0xee, 0xee}
	outer.PeerName, outer.PeerNamespace = "eth0", netlink.NsFd(ns)
	if err := onNode.LinkAdd(outer); err != nil {
		return fmt.Errorf("make veth pair %s: %w", name, err)
	}
	inner, err := inPod.LinkByName("eth0")
	if err != nil {
		return err
	}
	lo := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}
	if err := errors.Join(distrustIPv6(name, ends), inPod.LinkSetUp(lo), inPod.LinkSetUp(inner), onNode.LinkSetUp(outer)); err != nil {
		return fmt.Errorf("bring up %s: %w", name, err)
	}
	for _, e := range ends {
		err := errors.Join(
			connect(onNode, outer, e.node, e.pod, inner.Attrs().HardwareAddr),
			connect(inPod, inner, e.pod, e.node, outer.HardwareAddr),
			inPod.RouteAdd(&netlink.Route{LinkIndex: inner.Attrs().Index, Gw: e.node.AsSlice()}),
		)
		if err != nil {
			return fmt.Errorf("set address %s: %w", e.pod, err)
		}
	}
	// The kernel may put off noticing the carrier for a second, and drops packets
	// until then. Asking about the link makes it notice now.
	_, err = inPod.LinkByIndex(inner.Attrs().Index)
	return err
}

// connect sets up one end of a link. It names the other end's hardware address
// outright, so the first packet waits for no ARP or neighbour discovery.
func connect(h *netlink.Handle, link netlink.Link, self, peer netip.Addr, peerMAC net.HardwareAddr) error {
	index := link.Attrs().Index
	if self.Is6() { // the kernel adds this route itself, but in the background, and drops packets meanwhile
		local := &netlink.Route{LinkIndex: index, Dst: ipNet(single(self)), Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_LOCAL}
		if err := h.RouteAppend(local); err != nil {
			return err
		}
	}
	return errors.Join(
		h.AddrAdd(link, hostAddr(self)),
		h.RouteReplace(&netlink.Route{LinkIndex: index, Dst: ipNet(single(peer)), Scope: netlink.SCOPE_LINK}),
		h.NeighSet(&netlink.Neigh{LinkIndex: index, State: netlink.NUD_PERMANENT, IP: peer.AsSlice(), HardwareAddr: peerMAC}),
	)
}

// distrustIPv6 stops a pod from advertising itself as the node's router and, if
// it has no IPv6 address, from reaching the node by a link-local one.
func distrustIPv6(link string, ends []linkEnds) error {
	if slices.ContainsFunc(ends, func(e linkEnds) bool { return e.pod.Is6() }) {
		return SetSysctl("net/ipv6/conf/"+link+"/accept_ra", "0")
	}
	if err := SetSysctl("net/ipv6/conf/"+link+"/disable_ipv6", "1"); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil // the kernel has no IPv6
}

// findLink returns nil if there is no such link.
func findLink(name string) (netlink.Link, error) {
	link, err := netlink.LinkByName(name)
	if _, missing := errors.AsType[netlink.LinkNotFoundError](err); missing {
		return nil, nil
	}
	return link, err
}

func deleteLink(name string) error {
	link, err := findLink(name)
	if link == nil {
		return err
	}
	if err := netlink.LinkDel(link); err != nil && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("delete link %s: %w", name, err)
	}
	return nil
}
