//go:build linux

package network

import (
	"errors"
	"fmt"
	"strings"

	"github.com/vishvananda/netlink"

	"proa.dev/proa/internal/node/network/nft"
)

// A node's network services, by the names that --disable takes. Each has an nftables table of its name.
const (
	ServiceNetwork = "network"
	ServiceProxy   = "proxy"
	ServiceDNS     = "dns"
	ServicePolicy  = "network-policy"
)

// Services lists them.
func Services() []string { return []string{ServiceNetwork, ServiceProxy, ServiceDNS, ServicePolicy} }

// Withdraw takes away what one service left in the kernel, where it would get in the way of its replacement.
func Withdraw(service string) error {
	err := nft.Remove(service)
	switch service {
	case ServiceNetwork:
		err = errors.Join(err, setRoutes(podRoutes, nil), deleteLink(tunnelLink))
	case ServiceProxy:
		err = errors.Join(err, deleteLink(serviceLink))
	case ServiceDNS:
		err = errors.Join(err, setRoutes(claimRoutes, nil))
	}
	if err != nil {
		return fmt.Errorf("remove the rules and routes of %s: %w", service, err)
	}
	return nil
}

// Remove takes away every link, route and nftables table that a node or its
// proxy made. Stop them and the runtime first, or they put things back. Kernel
// parameters stay as they are, since other programs may have come to rely on them.
func Remove() error {
	links, err := listWhole(netlink.LinkList)
	errs := []error{err}
	for _, link := range links { // first, so that no pod outlasts its policies
		if name := link.Attrs().Name; strings.HasPrefix(name, podLinkPrefix) {
			errs = append(errs, deleteLink(name))
		}
	}
	for _, service := range append(Services(), hostPortTable) {
		errs = append(errs, Withdraw(service))
	}
	return errors.Join(errs...)
}
