//go:build linux

package network

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"proa.dev/proa/internal/node/network/nft"
)

// serviceLink is where the Service ranges are routed. No packet ever crosses it.
const serviceLink = "proa-services"

// SetSysctl sets a kernel parameter, named by its path below /proc/sys. One
// that is right already is left alone, so that /proc/sys may be read-only.
func SetSysctl(name, value string) error {
	if sysctl(name) == value {
		return nil
	}
	if err := os.WriteFile("/proc/sys/"+name, []byte(value), 0); err != nil {
		return fmt.Errorf("set kernel parameter %s to %s: %w", name, value, err)
	}
	return nil
}

func sysctl(name string) string {
	value, _ := os.ReadFile("/proc/sys/" + name) // one that cannot be read has no value
	return strings.TrimSpace(string(value))
}

// EnableForwarding lets the machine pass on packets of family f.
func EnableForwarding(f nft.Family) error {
	if f == nft.IPv4 {
		return SetSysctl("net/ipv4/ip_forward", "1")
	}
	if sysctl("net/ipv6/conf/all/forwarding") == "1" {
		return nil
	}
	// A router ignores router advertisements unless told otherwise, and would lose its own default route.
	settings, _ := filepath.Glob("/proc/sys/net/ipv6/conf/*/accept_ra")
	for _, path := range settings {
		if name := strings.TrimPrefix(path, "/proc/sys/"); sysctl(name) == "1" && !strings.Contains(name, "/default/") {
			if err := SetSysctl(name, "2"); err != nil && !errors.Is(err, os.ErrNotExist) {
				return err
			}
		}
	}
	return SetSysctl("net/ipv6/conf/all/forwarding", "1")
}

// RouteServices gives the machine a route to each Service range, and to no others.
// The kernel wants a route before nftables may rewrite a packet, and there may be no default one.
func RouteServices(ranges []netip.Prefix) error {
	link, err := ensureLink(&netlink.Bridge{LinkAttrs: named(serviceLink)})
	if err != nil {
		return err
	}
	var want []netlink.Route
	for _, r := range ranges {
		want = append(want, netlink.Route{Dst: ipNet(r), LinkIndex: link.Attrs().Index})
	}
	return setRoutes(serviceRoutes, want)
}

// ClaimAddress delivers packets for a to this machine. Unlike an address on a
// link, it is never chosen as a source nor mistaken for the machine's own. The
// machine's programs reach it from the loopback address.
func ClaimAddress(a netip.Addr) error {
	from := netip.IPv6Loopback()
	if a.Is4() {
		from = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	return setRoutes(claimRoutes, []netlink.Route{{
		Dst: ipNet(single(a)), Src: from.AsSlice(), LinkIndex: 1,
		Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST, Table: unix.RT_TABLE_LOCAL,
	}})
}

// listWhole asks again when the kernel's list changed while it was being read.
func listWhole[T any](list func() ([]T, error)) (all []T, err error) {
	for range 100 {
		if all, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return all, err
}

func named(name string) netlink.LinkAttrs {
	attrs := netlink.NewLinkAttrs()
	attrs.Name = name
	return attrs
}

// ensureLink returns the link with want's name, made if need be, and up.
func ensureLink(want netlink.Link) (netlink.Link, error) {
	link, err := findLink(want.Attrs().Name)
	if err == nil && link == nil {
		link, err = want, netlink.LinkAdd(want)
	}
	if err == nil {
		err = netlink.LinkSetUp(link)
	}
	if err != nil {
		return nil, fmt.Errorf("make %s link %s: %w", want.Type(), want.Attrs().Name, err)
	}
	return link, nil
}
