//go:build linux

package sandbox

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
)

// The server's default ranges. Every sandbox can use them, because they are routed only inside it.
var (
	podRange     = netip.MustParsePrefix("10.244.0.0/16")
	serviceRange = netip.MustParsePrefix("10.96.0.0/16")
)

const bridgeName = "lan"

// address returns the nth address of the sandbox's LAN.
func (s *Sandbox) address(n int) netip.Addr {
	ip := s.LAN.Addr().As4()
	ip[3] = byte(n)
	return netip.AddrFrom4(ip)
}

// inNetwork runs do in the host's network namespace. Sockets that it opens stay there.
func (h *Host) inNetwork(do func() error) error {
	target, err := netns.GetFromPid(h.PID)
	if err != nil {
		return fmt.Errorf("open the network of %s: %w", h.Name, err)
	}
	defer target.Close()
	return within(target, do)
}

func within(target netns.NsHandle, do func() error) error {
	runtime.LockOSThread()
	home, err := netns.Get()
	if err != nil {
		runtime.UnlockOSThread()
		return err
	}
	defer home.Close()
	if err = netns.Set(target); err == nil {
		err = do()
	}
	if stuck := netns.Set(home); stuck != nil {
		return errors.Join(err, stuck) // still locked, so no other goroutine gets this thread
	}
	runtime.UnlockOSThread()
	return err
}

// buildLAN gives the control plane the bridge that the other hosts plug into.
func (s *Sandbox) buildLAN(control *Host) error {
	err := control.inNetwork(func() error {
		bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs()}
		// Left alone, a bridge takes the lowest address of its ports, and changes it as nodes join.
		bridge.Name, bridge.HardwareAddr = bridgeName, net.HardwareAddr{2, 0, 0, 0, 0, 1}
		if err := netlink.LinkAdd(bridge); err != nil {
			return fmt.Errorf("add a bridge: %w", err)
		}
		// Where br_netfilter is loaded, traffic between nodes would otherwise pass this host's firewall.
		_ = os.WriteFile("/proc/sys/net/bridge/bridge-nf-call-iptables", []byte("0"), 0)
		// Loopback comes up now, or our first call to the API server would be lost and retried a second later.
		// As a router, the host tells a pod at once that an address is out of reach.
		return errors.Join(netlink.LinkSetUp(named("lo")), s.raise(bridgeName, control.IP), enableForwarding())
	})
	if err != nil || s.Isolated {
		return err
	}
	if err := s.connectMachine(); err != nil {
		return fmt.Errorf("link to the machine's network: %w; --isolated needs no link", err)
	}
	return control.inNetwork(func() error { return addRoute(everywhere, s.gateway()) })
}

func (s *Sandbox) plugNode(node *Host) error {
	return node.inNetwork(func() error {
		if err := s.plug("eth0", node.Name, node.IP); err != nil {
			return err
		}
		return addRoute(everywhere, s.gateway())
	})
}

// gateway is where hosts send what is not for the cluster.
func (s *Sandbox) gateway() netip.Addr {
	if s.Isolated {
		return s.control().IP
	}
	return s.address(254)
}

// plug joins the current network to the LAN, through a link called name here and port on the bridge.
func (s *Sandbox) plug(name, port string, ip netip.Addr) error {
	veth := netlink.NewVeth(netlink.NewLinkAttrs())
	veth.Name, veth.PeerName, veth.PeerNamespace = name, port, netlink.NsPid(s.control().PID)
	// udev replaces a hardware address that the kernel chose, but not one that we did.
	veth.HardwareAddr = append(net.HardwareAddr{2, 0}, ip.AsSlice()...)
	if err := netlink.LinkAdd(veth); err != nil {
		return fmt.Errorf("add link %s: %w", name, err)
	}
	if err := s.raise(name, ip); err != nil {
		return err
	}
	err := s.control().inNetwork(func() error {
		if err := errors.Join(netlink.LinkSetMaster(named(port), named(bridgeName)), netlink.LinkSetUp(named(port))); err != nil {
			return fmt.Errorf("plug %s into the bridge: %w", port, err)
		}
		return errors.Join(noticeCarrier(port), noticeCarrier(bridgeName))
	})
	return errors.Join(err, noticeCarrier(name))
}

// noticeCarrier asks about a link. Until someone does, the kernel may drop its packets for up to a second.
func noticeCarrier(name string) error {
	_, err := netlink.LinkByName(name)
	return err
}

// raise gives a link of the current network its address on the LAN, and brings it up.
func (s *Sandbox) raise(name string, ip netip.Addr) error {
	address := &netlink.Addr{IPNet: ipNet(netip.PrefixFrom(ip, s.LAN.Bits()))}
	if err := errors.Join(netlink.AddrAdd(named(name), address), netlink.LinkSetUp(named(name))); err != nil {
		return fmt.Errorf("bring up %s as %s: %w", name, ip, err)
	}
	return nil
}

// routeToNodes lets the control plane, and so exec, reach pods and Services. Any node's proxy can serve the latter.
func (s *Sandbox) routeToNodes(podRanges map[string]netip.Prefix) error {
	if len(s.Nodes()) == 0 {
		return nil
	}
	route := func() error {
		err := addRoute(serviceRange, s.Nodes()[0].IP)
		for _, node := range s.Nodes() {
			err = errors.Join(err, addRoute(podRanges[node.Name], node.IP))
		}
		return err
	}
	err := s.control().inNetwork(route)
	for _, server := range s.Servers() {
		err = errors.Join(err, server.inNetwork(route))
	}
	return err
}

var everywhere = netip.MustParsePrefix("0.0.0.0/0")

func addRoute(to netip.Prefix, via netip.Addr) error {
	if err := netlink.RouteReplace(&netlink.Route{Dst: ipNet(to), Gw: via.AsSlice()}); err != nil {
		return fmt.Errorf("route %s via %s: %w", to, via, err)
	}
	return nil
}

func enableForwarding() error { return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0) }

func named(name string) netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: name}}
}

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}
