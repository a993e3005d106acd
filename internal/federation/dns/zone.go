// Package dns is the authoritative server for the federation's Services. A name leads to the nearest
// clusters in which the Service is healthy: those of a zone, else of its region, else all.
package dns

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
)

// ttl, in seconds, bounds how long clients go on to a cluster that has failed.
const ttl = 5

// A site is a cluster in which a Service is healthy.
type site struct {
	cluster   string
	region    string
	zones     []string
	addresses []netip.Addr
}

// A listing is what is known of a Service.
type listing struct {
	sites []site
	// partial reports that some cluster has yet to be heard from.
	partial bool
}

// A zone answers for <service>.<namespace>.<federation>.svc[[.<zone>].<region>].<origin>.
type zone struct {
	origin     string // such as "example.com."
	federation string
	server     netip.Addr // may be invalid
	find       func(namespace, name string) (l listing, exists bool)
}

// answer returns the reply to a query with one question.
func (z zone) answer(query *dns.Msg) *dns.Msg {
	q, reply := query.Question[0], new(dns.Msg).SetReply(query)
	if q.Qclass != dns.ClassINET || q.Qtype == dns.TypeAXFR || q.Qtype == dns.TypeIXFR || !dns.IsSubDomain(z.origin, q.Name) {
		return reply.SetRcode(query, dns.RcodeRefused)
	}
	answered := false
	for name := q.Name; name != ""; { // in the query's own case, which some resolvers check
		var records []dns.RR
		if records, reply.Rcode = z.records(name); reply.Rcode == dns.RcodeServerFailure {
			return new(dns.Msg).SetRcode(query, reply.Rcode)
		}
		// Most clients take the first address.
		rand.Shuffle(len(records), func(i, j int) { records[i], records[j] = records[j], records[i] })
		name = ""
		for _, record := range records {
			if record.Header().Rrtype == q.Qtype || q.Qtype == dns.TypeANY {
				reply.Answer, answered = append(reply.Answer, record), true
			} else if alias, ok := record.(*dns.CNAME); ok {
				reply.Answer, name = append(reply.Answer, alias), alias.Target
			}
		}
	}
	if reply.Authoritative = true; !answered {
		reply.Ns = []dns.RR{z.soa()} // says how long "no" may be cached
	}
	return reply
}

// records returns every record of a name in the zone.
func (z zone) records(name string) (records []dns.RR, rcode int) {
	labels := dns.SplitDomainName(dns.CanonicalName(name))
	labels = labels[:len(labels)-dns.CountLabel(z.origin)]
	switch {
	case len(labels) == 0:
		return []dns.RR{z.soa(), &dns.NS{Hdr: header(name, dns.TypeNS), Ns: "ns." + z.origin}}, dns.RcodeSuccess
	case len(labels) == 1 && labels[0] == "ns" && z.server.IsValid():
		return []dns.RR{addressRecord(name, z.server)}, dns.RcodeSuccess
	case len(labels) >= 4 && len(labels) <= 6 && labels[2] == z.federation && labels[3] == "svc":
		return z.serviceRecords(name, labels)
	case z.isAncestor(labels):
		return nil, dns.RcodeSuccess
	}
	return nil, dns.RcodeNameError
}

// isAncestor reports whether Services' names may lie below these labels. A resolver that asks one label
// at a time stops at the first that is said not to exist.
func (z zone) isAncestor(labels []string) bool {
	for place := range 3 { // how many labels a zone and region take
		switch above := labels[:max(len(labels)-place, 0)]; {
		case len(above) == 0, slices.Equal(above, []string{"svc"}):
			return true
		case len(above) <= 3 && slices.Equal(above[max(len(above)-2, 0):], []string{z.federation, "svc"}):
			return true
		}
	}
	return false
}

func (z zone) serviceRecords(name string, labels []string) (records []dns.RR, rcode int) {
	service, exists := z.find(labels[1], labels[0])
	place := labels[4:]
	var addresses []netip.Addr
	for _, s := range service.sites {
		if s.isIn(place) {
			addresses = append(addresses, s.addresses...)
		}
	}
	switch {
	case !exists:
		return nil, dns.RcodeNameError
	case len(addresses) == 0 && len(place) > 0:
		wider := strings.Join(slices.Concat(labels[:4], place[1:]), ".") + "." + z.origin
		return []dns.RR{&dns.CNAME{Hdr: header(name, dns.TypeCNAME), Target: wider}}, dns.RcodeSuccess
	case len(addresses) == 0 && service.partial: // "none" would be a lie that clients cache
		return nil, dns.RcodeServerFailure
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	for _, a := range slices.Compact(addresses) {
		records = append(records, addressRecord(name, a))
	}
	return records, dns.RcodeSuccess
}

// isIn takes a zone and a region, a region, or nothing.
func (s site) isIn(place []string) bool {
	inZone := func(zone string) bool { return asLabel(zone) == place[0] }
	return len(place) == 0 || asLabel(s.region) == place[len(place)-1] && (len(place) == 1 || slices.ContainsFunc(s.zones, inZone))
}

// asLabel writes a zone or region as one label. A node's DNS does the same.
func asLabel(place string) string { return strings.ReplaceAll(strings.ToLower(place), ".", "-") }

func (z zone) soa() dns.RR {
	return &dns.SOA{
		Hdr: header(z.origin, dns.TypeSOA), Ns: "ns." + z.origin, Mbox: "hostmaster." + z.origin,
		Serial: 1, Refresh: 7200, Retry: 1800, Expire: 86400, Minttl: ttl,
	}
}

func addressRecord(name string, a netip.Addr) dns.RR {
	if a.Is4() {
		return &dns.A{Hdr: header(name, dns.TypeA), A: a.AsSlice()}
	}
	return &dns.AAAA{Hdr: header(name, dns.TypeAAAA), AAAA: a.AsSlice()}
}

func header(name string, rrtype uint16) dns.RR_Header {
	return dns.RR_Header{Name: name, Rrtype: rrtype, Class: dns.ClassINET, Ttl: ttl}
}
