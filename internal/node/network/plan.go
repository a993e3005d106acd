//go:build linux

package network

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"proa.dev/proa/internal/node/network/nft"
)

// A plan is how this node reaches the cluster's pods.
type plan struct {
	own     []netip.Prefix // this node's pod ranges
	cluster []netip.Prefix // ranges that cover every pod
	paths   []path
}

// A path leads to another node's pod range.
type path struct {
	pods   netip.Prefix
	node   netip.Addr
	tunnel bool // wrap the packets: the routers in between know no pod addresses
}

// planFor picks a path to each other node. links are the subnets that this machine is directly on.
func planFor(c Config, nodes []*corev1.Node, links []netip.Prefix) plan {
	p := plan{cluster: slices.Clone(c.PodRanges)}
	slices.SortFunc(nodes, func(a, b *corev1.Node) int { return cmp.Compare(a.Name, b.Name) })
	for _, node := range nodes {
		for _, pods := range ParseRanges(node.Spec.PodCIDRs) {
			if !Within(p.cluster, pods.Addr()) {
				p.cluster = append(p.cluster, pods)
			}
			direct, far := addressOf(node, nft.FamilyOf(pods.Addr())), addressOf(node, nft.FamilyOf(c.NodeIP))
			switch {
			case node.Name == c.NodeName:
				p.own = append(p.own, pods)
			case !c.AlwaysTunnel && Within(links, direct):
				p.paths = append(p.paths, path{pods: pods, node: direct})
			case far.IsValid(): // otherwise the node has not said yet where it is
				p.paths = append(p.paths, path{pods: pods, node: far, tunnel: true})
			}
		}
	}
	return p
}

func (p plan) tunnels() []path {
	return slices.DeleteFunc(slices.Clone(p.paths), func(p path) bool { return !p.tunnel })
}

func addressOf(node *corev1.Node, f nft.Family) netip.Addr {
	for _, address := range node.Status.Addresses {
		if a, err := netip.ParseAddr(address.Address); err == nil && address.Type == corev1.NodeInternalIP && nft.FamilyOf(a) == f {
			return a
		}
	}
	return netip.Addr{}
}

// rulesFor returns what the pod network needs of nftables in one family.
func rulesFor(c Config, p plan, f nft.Family) nft.Content {
	pods := f.Only(p.cluster)
	content := tunnelGuard(p, f)
	if len(pods) == 0 {
		return content
	}
	var masquerade, clamp []nft.Rule
	for _, r := range f.Only(p.own) {
		// Pods assume 1500 bytes, and a tunnel or the machine's uplink may carry less.
		clamp = append(clamp, nft.All(f.Source().In(r), nft.ClampMSS()), nft.All(f.Destination().In(r), nft.ClampMSS()))
		if !c.NoMasquerade { // the world outside has no route back to a pod
			masquerade = append(masquerade, nft.All(f.Source().In(r), f.Destination().NotIn(slices.Concat(pods, f.Only(c.MasqueradeExempt))...), nft.Masquerade()))
		}
	}
	content.Chains = append(content.Chains,
		// NetworkPolicy and DNS know a pod by its address, so it must not use another.
		nft.Chain{Name: "check-source", Hook: nft.Prerouting.Filter(nft.BeforeTracking), Rules: []nft.Rule{
			nft.All(nft.FromLink(podLinkPrefix), nft.ForgedSource(), nft.Drop()),
		}},
		nft.Chain{Name: "fit-segments", Hook: nft.Forward.Filter(-150), Rules: clamp},
		nft.Chain{Name: "leaving", Hook: nft.Postrouting.NAT(nft.SourceNAT), Rules: masquerade},
	)
	return content
}
