//go:build linux

package dns

import (
	"math/rand/v2"
	"net/netip"
	"slices"

	"github.com/miekg/dns"

	"proa.dev/proa/internal/node/network"
)

// maxAliases ends a circle of ExternalName Services.
const maxAliases = 8

// A resolver decides who answers a query, and shapes the zone's records into a reply.
type resolver struct {
	zone
	podRanges []netip.Prefix
	// loaded reports whether the zone is known. Until then "no such name" would be a lie that clients cache.
	loaded  func() bool
	forward func(query *dns.Msg, to netip.AddrPort) *dns.Msg
}

// resolve returns the reply to a query with one question.
func (r resolver) resolve(query *dns.Msg, aliases int) *dns.Msg {
	q := query.Question[0]
	name := dns.CanonicalName(q.Name)
	inZone, address := dns.IsSubDomain(r.origin, name), reversed(name)
	switch {
	case q.Qclass != dns.ClassINET, q.Qtype == dns.TypeAXFR, q.Qtype == dns.TypeIXFR:
		return failure(query, dns.RcodeRefused)
	case inZone && (aliases > maxAliases || !r.loaded()):
		return failure(query, dns.RcodeServerFailure)
	case inZone:
		records, exists := r.records(name)
		return r.reply(query, records, exists, aliases)
	case address.IsValid():
		if records := r.pointers(name, address); len(records) > 0 || network.Within(r.podRanges, address) {
			return r.reply(query, records, len(records) > 0, aliases)
		}
	}
	return r.forward(query, r.hubFor(name))
}

// reply picks from all of a name's records those that query asks for.
func (r resolver) reply(query *dns.Msg, records []dns.RR, exists bool, aliases int) *dns.Msg {
	q, reply := query.Question[0], new(dns.Msg).SetReply(query)
	reply.Authoritative = true
	for _, record := range records {
		if !fitsAPacket(record) {
			return failure(query, dns.RcodeServerFailure)
		}
		h := record.Header()
		h.Name = q.Name // some resolvers vary the case of a query, and check that it comes back
		if h.Rrtype == q.Qtype || q.Qtype == dns.TypeANY {
			reply.Answer = append(reply.Answer, record)
		} else if alias, ok := record.(*dns.CNAME); ok {
			return r.follow(query, alias, aliases)
		}
	}
	// Most clients take the first address, so its order is all the balancing that a headless Service gets.
	rand.Shuffle(len(reply.Answer), func(i, j int) { reply.Answer[i], reply.Answer[j] = reply.Answer[j], reply.Answer[i] })
	reply.Extra = r.addressesOfTargets(reply.Answer)
	if !exists {
		reply.Rcode = dns.RcodeNameError
	}
	if len(reply.Answer) == 0 && dns.IsSubDomain(r.origin, q.Name) {
		reply.Ns = []dns.RR{r.soa()} // says how long "no" may be cached
	}
	return reply
}

// fitsAPacket is false for an alias whose target the API allows and DNS does not, as with a label of 64 letters.
func fitsAPacket(record dns.RR) bool {
	alias, isAlias := record.(*dns.CNAME)
	if !isAlias {
		return true
	}
	_, fits := dns.IsDomainName(alias.Target)
	return fits
}

// follow adds what an alias leads to, since a pod's resolver will not ask again.
// The alias is an answer even if its target cannot be found.
func (r resolver) follow(query *dns.Msg, alias *dns.CNAME, aliases int) *dns.Msg {
	target := r.resolve(new(dns.Msg).SetQuestion(alias.Target, query.Question[0].Qtype), aliases+1)
	reply := new(dns.Msg).SetReply(query)
	reply.Authoritative, reply.Answer, reply.Extra = true, append([]dns.RR{alias}, target.Answer...), target.Extra
	return reply
}

// addressesOfTargets saves the client of an SRV answer its next queries, up to what a packet can usefully hold.
func (r resolver) addressesOfTargets(answer []dns.RR) (extra []dns.RR) {
	for _, record := range answer[:min(len(answer), 16)] {
		if srv, ok := record.(*dns.SRV); ok {
			records, _ := r.records(srv.Target)
			extra = append(extra, slices.DeleteFunc(records, func(rr dns.RR) bool { return rr.Header().Rrtype == dns.TypeSRV })...)
		}
	}
	return dns.Dedup(extra, nil)
}

func failure(query *dns.Msg, rcode int) *dns.Msg { return new(dns.Msg).SetRcode(query, rcode) }
