//go:build linux

package node

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	utilnet "k8s.io/apimachinery/pkg/util/net"
)

// FindIP returns the address that a node takes when it is given none: that of the default route's interface or,
// on a machine without a default route, the first that other machines could reach.
func FindIP() (netip.Addr, error) {
	if ip, err := utilnet.ChooseHostInterface(); err == nil {
		addr, _ := netip.AddrFromSlice(ip)
		return addr.Unmap(), nil
	}
	addrs, err := net.InterfaceAddrs()
	if err != nil {
		return netip.Addr{}, fmt.Errorf("list this machine's addresses: %w", err)
	}
	for _, a := range addrs {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
			return prefix.Addr(), nil
		}
	}
	return netip.Addr{}, errors.New("this machine has no address beyond loopback; give it one, or name one with --node-ip")
}
