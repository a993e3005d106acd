//go:build linux

package network

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"

	"proa.dev/proa/internal/node/network/nft"
)

const hostPortTable = "hostports"

func (h HostPort) protocol() nft.Protocol {
	p, _ := nft.ParseProtocol(h.Protocol) // checkHostPorts has refused any other
	return p
}

// covers reports whether h is published at a, an address of the node.
func (h HostPort) covers(a netip.Addr) bool {
	return !h.HostIP.IsValid() || h.HostIP == a || h.HostIP.IsUnspecified() && h.HostIP.Is4() == a.Is4()
}

func (h HostPort) clashes(other HostPort) bool {
	return h.protocol() == other.protocol() && h.HostPort == other.HostPort && (h.covers(other.HostIP) || other.covers(h.HostIP))
}

func checkHostPorts(ports []HostPort, leases map[string]*lease) error {
	for _, h := range ports {
		if _, ok := nft.ParseProtocol(h.Protocol); !ok || h.HostPort == 0 || h.ContainerPort == 0 {
			return fmt.Errorf("host port %d/%s to port %d: want TCP, UDP or SCTP, and ports above 0", h.HostPort, h.Protocol, h.ContainerPort)
		}
		for _, l := range leases {
			if slices.ContainsFunc(l.HostPorts, h.clashes) {
				return fmt.Errorf("host port %d/%s is held by pod %s", h.HostPort, h.protocol(), l.ID)
			}
		}
	}
	return nil
}

// hostPortRules sends connections for the node's published ports to their pods.
func hostPortRules(f nft.Family, leases []*lease) nft.Content {
	var publish, disguise []nft.Rule
	for _, l := range leases {
		for _, pod := range l.Addresses {
			if nft.FamilyOf(pod) != f || len(l.HostPorts) == 0 {
				continue
			}
			for _, h := range l.HostPorts {
				match := nft.All(nft.Transport().Is(h.protocol().Data()), nft.DestinationPort().Is(nft.Port(h.HostPort)))
				if h.HostIP.IsValid() && nft.FamilyOf(h.HostIP) != f {
					continue
				} else if h.HostIP.IsValid() && !h.HostIP.IsUnspecified() {
					match = nft.All(f.Destination().Is(nft.Addr(h.HostIP)), match)
				}
				publish = append(publish, nft.All(match, nft.SendTo(netip.AddrPortFrom(pod, h.ContainerPort))))
			}
			// A pod would keep its answers to its own address, or to loopback, to itself.
			toPod := f.Destination().Is(nft.Addr(pod))
			disguise = append(disguise,
				nft.All(toPod, f.Source().Is(nft.Addr(pod)), nft.Masquerade()),
				nft.All(toPod, f.Source().In(f.Loopback()), nft.Masquerade()))
		}
	}
	if len(publish) == 0 {
		return nft.Content{}
	}
	toNode, toLoopback := nft.All(nft.ToThisMachine(), nft.Jump("publish")), f.Destination().In(f.Loopback())
	return nft.Content{Chains: []nft.Chain{
		{Name: "publish", Rules: publish},
		// Services come first, as they do for a program that listens on the port.
		{Name: "arriving", Hook: nft.Prerouting.NAT(nft.DestinationNAT + 10), Rules: []nft.Rule{nft.All(toLoopback, nft.Accept()), toNode}},
		{Name: "sent", Hook: nft.Output.NAT(nft.DestinationNAT + 10), Rules: []nft.Rule{toNode}},
		{Name: "leaving", Hook: nft.Postrouting.NAT(nft.SourceNAT), Rules: disguise},
		// route_localnet lets the node reach a pod from loopback. This stops the reverse.
		{Name: "shield-loopback", Hook: nft.Prerouting.Filter(nft.BeforeTracking), Rules: []nft.Rule{
			nft.All(nft.FromLink(podLinkPrefix), toLoopback, nft.Drop()),
			nft.All(nft.FromLink(podLinkPrefix), f.Source().In(f.Loopback()), nft.Drop()),
		}},
	}}
}

// publishHostPorts brings the rules in line with the leases, after changed has come or gone.
func (p *Pods) publishHostPorts(changed *lease) (err error) {
	if len(changed.HostPorts) == 0 {
		return nil
	}
	if p.rules == nil {
		if p.rules, err = nft.Open(slog.Default()); err != nil {
			return err
		}
		p.hostPorts = p.rules.Table(hostPortTable, nil)
	}
	var leases []*lease
	for _, id := range slices.Sorted(maps.Keys(p.leases)) {
		leases = append(leases, p.leases[id])
	}
	for _, f := range nft.Families() {
		p.hostPorts.Put(f, "all", hostPortRules(f, leases))
	}
	if err := p.hostPorts.Commit(); err != nil {
		return err
	}
	return forgetHostPortFlows(changed)
}

func forgetHostPortFlows(l *lease) error {
	ports := slices.DeleteFunc(slices.Clone(l.HostPorts), func(h HostPort) bool { return h.protocol() != nft.UDP })
	if len(ports) == 0 {
		return nil
	}
	own, err := OwnAddresses()
	for _, pod := range l.Addresses {
		err = errors.Join(err, nft.ForgetFlows(nft.FamilyOf(pod), func(flow nft.Flow) bool {
			at := flow.Asked.Addr()
			return own[at] && slices.ContainsFunc(ports, func(h HostPort) bool { return h.HostPort == flow.Asked.Port() && h.covers(at) })
		}))
	}
	return err
}
