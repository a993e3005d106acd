//go:build linux

package policy

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"strings"

	"proa.dev/proa/internal/node/network/nft"
)

// contentFor turns isolations into one family's table. dns is the address of the node's DNS server, if it has one.
//
// Connections are judged as they are forwarded: after a Service's address has
// become a pod's, and before masquerading hides the source. What the node itself
// sends, such as a probe, is not forwarded and so always arrives.
func contentFor(f nft.Family, isolations []isolation, dns netip.Addr) nft.Content {
	from := nft.Set{Name: "egress", Key: []nft.Field{f.Source()}, Kind: nft.OfChains}
	to := nft.Set{Name: "ingress", Key: []nft.Field{f.Destination()}, Kind: nft.OfChains}
	b := builder{Family: f, groups: map[string]bool{}}
	for _, iso := range isolations {
		if nft.FamilyOf(iso.pod) == f && iso.direction == egress {
			b.isolate(iso, from, f.Destination())
		} else if nft.FamilyOf(iso.pod) == f {
			b.isolate(iso, to, f.Source())
		}
	}
	if len(b.Chains) == 0 {
		return nft.Content{}
	}
	ongoing := nft.All(nft.Ongoing(), nft.Accept())
	toNode := []nft.Rule{ongoing, from.Dispatch()}
	if dns.IsValid() && nft.FamilyOf(dns) == f { // judged early, while the port is still 53
		toDNS := f.Destination().Is(nft.Addr(dns))
		toNode = []nft.Rule{ongoing, nft.All(toDNS, nft.Accept()), from.Dispatch()}
		b.Chains = append(b.Chains, nft.Chain{Name: "to-dns", Hook: nft.Prerouting.Filter(-150), Rules: []nft.Rule{ongoing, nft.All(toDNS, from.Dispatch())}})
	}
	b.Sets = append(b.Sets, from, to)
	b.Chains = append(b.Chains,
		nft.Chain{Name: "to-node", Hook: nft.Input.Filter(0), Rules: toNode},
		nft.Chain{Name: "from-pod", Hook: nft.Forward.Filter(0), Rules: []nft.Rule{ongoing, from.Dispatch()}},
		nft.Chain{Name: "to-pod", Hook: nft.Forward.Filter(1), Rules: []nft.Rule{ongoing, to.Dispatch()}},
	)
	return b.Content
}

type builder struct {
	nft.Family
	nft.Content
	groups map[string]bool // those that have a set already
}

// isolate adds a pod's chain, and the entry of dispatch that leads to it. peer is the other end's address.
func (b *builder) isolate(iso isolation, dispatch nft.Set, peer nft.Field) {
	chain := nft.Chain{Name: dispatch.Name + "/" + strings.ReplaceAll(iso.pod.String(), ":", "_")}
	chain.Rules = append(chain.Rules, nft.All(peer.Is(nft.Addr(iso.pod)), nft.Accept())) // itself, by way of a Service
	for _, p := range iso.permits {
		var rule nft.Rule
		switch block := p.peers.block; {
		case p.peers.group != "":
			rule = b.group(p.peers, peer).Has()
		case block.IsValid() && nft.FamilyOf(block.Addr()) != b.Family:
			continue
		case block.IsValid():
			rule = nft.All(peer.In(block), peer.NotIn(b.Only(p.peers.except)...))
		}
		if p.ports != (ports{}) {
			rule = nft.All(rule, nft.Transport().Is(p.ports.protocol.Data()), nft.DestinationPort().Between(nft.Port(p.ports.first), nft.Port(p.ports.last)))
		}
		chain.Rules = append(chain.Rules, nft.All(rule, nft.Accept()))
	}
	chain.Rules = append(chain.Rules, nft.Drop())
	b.Chains = append(b.Chains, chain)
	b.Elements = append(b.Elements, nft.Element{Set: dispatch.Name, Key: nft.Addr(iso.pod), Value: nft.Data(chain.Name)})
}

// group returns the set of who's pods. Its name is a hash, as a policy's own name may be too long.
func (b *builder) group(who peers, peer nft.Field) nft.Set {
	sum := sha256.Sum256([]byte(who.group))
	set := nft.Set{Name: fmt.Sprintf("pods-%x", sum[:16]), Key: []nft.Field{peer}}
	if !b.groups[who.group] {
		b.groups[who.group], b.Sets = true, append(b.Sets, set)
		for _, a := range who.pods {
			if nft.FamilyOf(a) == b.Family {
				b.Elements = append(b.Elements, nft.Element{Set: set.Name, Key: nft.Addr(a)})
			}
		}
	}
	return set
}
