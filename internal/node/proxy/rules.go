//go:build linux

package proxy

import (
	"fmt"
	"net/netip"
	"strings"

	"proa.dev/proa/internal/node/network/nft"
)

// The first packet of a connection meets two maps:
//
//	address:            10.96.0.7 . tcp . 80      → goto address-pick-3
//	address-endpoints:  10.96.0.7 . tcp . 80 . 2  → 10.244.1.5 . 8080
//
// The chain address-pick-3 draws a number below 3 and looks it up in the second.
// All frontends with three endpoints share that chain, so a Service is nothing
// but map elements. The usual design, a chain for each Service, makes the kernel
// slower to change with every one.

// masqueradeMark flags a connection whose replies would otherwise bypass this node. It is the stock proxy's bit.
const masqueradeMark = 0x4000

// A view is such a pair of maps. Node ports have their own, whose keys lack an
// address, and so do frontends that treat clients outside the cluster apart.
type view struct {
	nft.Family
	nodePort, outside bool
}

func (v view) name() string {
	name := "address"
	if v.nodePort {
		name = "nodeport"
	}
	if v.outside {
		name += "-outside"
	}
	return name
}

func (v view) fields(more ...nft.Field) []nft.Field {
	fields := append([]nft.Field{v.Destination(), nft.Transport(), nft.DestinationPort()}, more...)
	if v.nodePort {
		return fields[1:]
	}
	return fields
}

func (v view) key(f frontend) nft.Data {
	if v.nodePort {
		return f.protocol.Data() + nft.Port(f.Port())
	}
	return nft.Addr(f.Addr()) + f.protocol.Data() + nft.Port(f.Port())
}

func (v view) frontends() nft.Set {
	return nft.Set{Name: v.name(), Key: v.fields(), Kind: nft.OfChains}
}

// endpoints is the second map, as a frontend with n endpoints reads it.
func (v view) endpoints(n int) nft.Set {
	return nft.Set{Name: v.name() + "-endpoints", Key: v.fields(nft.Random(n)), Kind: nft.OfEndpoints}
}

func clusterIPs(f nft.Family) nft.Set {
	return nft.Set{Name: "cluster-ips", Key: []nft.Field{f.Destination()}}
}

func hairpins(f nft.Family) nft.Set {
	return nft.Set{Name: "hairpins", Key: []nft.Field{f.Source(), f.Destination()}}
}

// skeleton is the part of the table that does not depend on any Service.
func skeleton(c Config, f nft.Family, serviceRanges []netip.Prefix) nft.Content {
	content := nft.Content{Sets: []nft.Set{clusterIPs(f), hairpins(f)}}
	lookUp := func(outside bool) []nft.Rule {
		byAddress, byPort := view{f, false, outside}, view{f, true, outside}
		content.Sets = append(content.Sets, byAddress.frontends(), byAddress.endpoints(1), byPort.frontends(), byPort.endpoints(1))
		rules := []nft.Rule{byAddress.frontends().Dispatch()}
		for _, allowed := range nodePortAddresses(c, f) {
			rules = append(rules, nft.All(allowed, nft.ToThisMachine(), byPort.frontends().Dispatch()))
		}
		return rules
	}
	// A wrong port is refused. An unknown address may be a Service that we have
	// yet to hear of, so its client is left to retry.
	services := append(lookUp(false), nft.All(clusterIPs(f).Has(), nft.Goto("refuse")))
	for _, r := range f.Only(serviceRanges) {
		services = append(services, nft.All(f.Destination().In(r), nft.Drop()))
	}
	notFromPod := f.Source().NotIn(f.Only(c.PodRanges)...)
	strangers := nft.All(notFromPod, nft.Mark(masqueradeMark))
	if notFromPod == nil { // pods cannot be told from others
		strangers = nft.All(nft.FromThisMachine(), nft.Mark(masqueradeMark))
	}
	outside := lookUp(true)
	content.Chains = []nft.Chain{
		{Name: "arriving", Hook: nft.Prerouting.NAT(nft.DestinationNAT), Rules: []nft.Rule{nft.All(notFromPod, nft.Jump("outside")), nft.Goto("services")}},
		{Name: "sent", Hook: nft.Output.NAT(nft.DestinationNAT), Rules: []nft.Rule{nft.Goto("services")}},
		{Name: "outside", Rules: outside},
		{Name: "services", Rules: services},
		{Name: "mark-unless-pod", Rules: []nft.Rule{strangers}},
		{Name: "refuse", Rules: f.Refuse()},
		{Name: "ignore", Rules: []nft.Rule{nft.Drop()}},
		{Name: "leaving", Hook: nft.Postrouting.NAT(nft.SourceNAT - 1), Rules: []nft.Rule{
			// The mark must go, or a tunnel's outer packet would inherit it.
			nft.All(nft.Marked(masqueradeMark), nft.Unmark(masqueradeMark), nft.Masquerade()),
			nft.All(hairpins(f).Has(), nft.Masquerade()), // a pod that was sent to itself
		}},
	}
	return content
}

// nodePortAddresses returns the tests, any of which admits an address of the node.
// Loopback is out: the kernel does not route its packets to another host.
func nodePortAddresses(c Config, f nft.Family) (tests []nft.Rule) {
	notLoopback := f.Destination().NotIn(f.Loopback())
	if len(c.NodePortAddresses) == 0 {
		return []nft.Rule{notLoopback}
	}
	for _, r := range f.Only(c.NodePortAddresses) {
		tests = append(tests, nft.All(notLoopback, f.Destination().In(r)))
	}
	return tests
}

// contentFor returns the part of the table that carries out r.
func contentFor(r route) nft.Content {
	b := builder{route: r}
	v := view{Family: r.family(), nodePort: r.isNodePort()}
	if r.external && r.outside == nil {
		b.offer(v, r.backends, "-masquerade", nft.Mark(masqueradeMark))
	} else {
		b.offer(v, r.backends, "", nft.Jump("mark-unless-pod"))
	}
	if v.outside = true; r.outside != nil {
		b.offer(v, *r.outside, "", nil) // the endpoint is on this node, so it may see the client's address
	}
	if !r.external {
		b.Elements = append(b.Elements, nft.Element{Set: clusterIPs(v.Family).Name, Key: nft.Addr(r.Addr())})
	}
	return b.Content
}

type builder struct {
	nft.Content
	route route
}

// offer enters the route in one view. Its connections meet mark, and variant tells its chain from those with another.
func (b *builder) offer(v view, to backends, variant string, mark nft.Rule) {
	key := v.key(b.route.frontend)
	for i, e := range to.endpoints {
		b.Elements = append(b.Elements, nft.Element{Set: v.endpoints(1).Name, Key: key + nft.Index(i), Value: nft.Addr(e.Addr()) + nft.Port(e.Port())})
		if e.hairpin {
			b.Elements = append(b.Elements, nft.Element{Set: hairpins(v.Family).Name, Key: nft.Addr(e.Addr()) + nft.Addr(e.Addr())})
		}
	}
	chain := "refuse"
	if n := len(to.endpoints); n > 0 {
		// A packet that straddles an update may draw from the old count and miss in the new map.
		chain = b.chain(fmt.Sprintf("%s%s-pick-%d", v.name(), variant, n), mark, v.endpoints(n).Send(v.Family), v.endpoints(1).Send(v.Family), nft.Drop())
		if b.route.affinity > 0 {
			chain = b.sticky(v, to.endpoints, mark, chain)
		}
	} else if to.elsewhere {
		chain = "ignore"
	}
	if b.route.restricted {
		chain = b.chain(label("sources", v.name(), b.route.frontend), nft.All(v.Source().NotIn(b.route.sources...), nft.Drop()), nft.Goto(chain))
	}
	b.Elements = append(b.Elements, nft.Element{Set: v.name(), Key: key, Value: nft.Data(chain)})
}

// sticky adds the chain for ClientIP affinity. Each endpoint has a set of its
// recent clients, which all the Service's frontends share and which goes when it goes.
func (b *builder) sticky(v view, endpoints []endpoint, mark nft.Rule, whenFull string) string {
	returning, fresh := []nft.Rule{mark}, []nft.Rule{}
	for i, e := range endpoints {
		clients := nft.Set{Name: label("clients", b.route.service, b.route.port, e.AddrPort), Key: []nft.Field{v.Source()}, Kind: nft.OfRecentKeys}
		b.Sets = append(b.Sets, clients)
		send := nft.All(clients.Remember(b.route.affinity), nft.SendTo(e.AddrPort))
		returning = append(returning, nft.All(clients.Has(), send))
		fresh = append(fresh, nft.All(nft.Random(len(endpoints)-i).Is(nft.Index(0)), send))
	}
	return b.chain(label("sticky", v.name(), b.route.frontend), append(append(returning, fresh...), nft.Goto(whenFull))...)
}

func (b *builder) chain(name string, rules ...nft.Rule) string {
	chain := nft.Chain{Name: name}
	for _, rule := range rules {
		if rule != nil {
			chain.Rules = append(chain.Rules, rule)
		}
	}
	b.Chains = append(b.Chains, chain)
	return name
}

// label joins parts into a name of the form that the nft program accepts.
func label(parts ...any) string {
	return strings.NewReplacer(" ", "/", ":", "_", "[", "", "]", "", "\n", "").Replace(fmt.Sprintln(parts...))
}
