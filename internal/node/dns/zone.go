//go:build linux

// Package dns answers for the cluster's names on each node, so that no query
// leaves the node for them, and forwards other names to the machine's resolvers.
//
// It keeps no records. Each answer is worked out from the Services and
// EndpointSlices that the proxy watches anyway.
package dns

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"
)

const (
	ttl         = 5 // seconds; asking again is cheap
	specVersion = "1.1.0"
)

// A directory finds the objects behind names.
type directory interface {
	service(namespace, name string) *corev1.Service
	slices(*corev1.Service) []*discoveryv1.EndpointSlice
	hasServices(namespace string) bool
	// servicesAt returns the Services that may have a name for an address.
	servicesAt(netip.Addr) []*corev1.Service
	signposts() []*corev1.Service
	// place returns where this node is, as placeOf does.
	place() []string
}

// A zone is the names that "Kubernetes DNS-Based Service Discovery" specifies.
type zone struct {
	origin string // such as "cluster.local."
	server netip.Addr
	directory
}

// records returns every record of a lower-case name in the zone. A name may exist and have none.
func (z zone) records(name string) (records []dns.RR, exists bool) {
	labels := dns.SplitDomainName(strings.TrimSuffix(name, z.origin))
	slices.Reverse(labels) // as in svc, namespace, service, host
	switch path := strings.Join(labels, "/"); {
	case path == "":
		return []dns.RR{z.soa(), &dns.NS{Hdr: header(name, dns.TypeNS), Ns: "ns.dns." + z.origin}}, true
	case path == "dns/ns":
		return []dns.RR{addressRecord(name, z.server)}, true
	case path == "dns-version":
		return []dns.RR{&dns.TXT{Hdr: header(name, dns.TypeTXT), Txt: []string{specVersion}}}, true
	case path == "dns", path == "svc", path == "pod", labels[0] == "pod" && len(labels) == 2:
		return nil, true
	case labels[0] == "pod" && len(labels) == 3:
		if a, ok := undashed(labels[2]); ok {
			return []dns.RR{addressRecord(name, a)}, true
		}
	case labels[0] == "svc" && len(labels) == 2:
		return nil, z.hasServices(labels[1])
	case labels[0] == "svc" && len(labels) > 2:
		if svc := z.service(labels[1], labels[2]); svc != nil {
			records, exists = z.serviceRecords(name, svc, labels[3:])
		}
		if !exists && len(labels) == 4 {
			return z.federatedRecords(name, labels[1], labels[2], labels[3])
		}
	}
	return records, exists
}

// serviceRecords answers for a Service's own name, or for the labels below it.
func (z zone) serviceRecords(name string, svc *corev1.Service, below []string) (records []dns.RR, exists bool) {
	switch {
	case svc.Spec.Type == corev1.ServiceTypeExternalName && len(below) == 0:
		return []dns.RR{&dns.CNAME{Hdr: header(name, dns.TypeCNAME), Target: dns.Fqdn(svc.Spec.ExternalName)}}, true
	case svc.Spec.Type == corev1.ServiceTypeExternalName, len(below) > 2:
		return nil, false
	case len(below) == 2:
		records = srvRecords(name, z.hosts(svc), func(p port) bool { return p.name != "" && "_"+p.protocol == below[0] && "_"+p.name == below[1] })
	case len(below) == 1 && strings.HasPrefix(below[0], "_"):
		return nil, len(srvRecords(name, z.hosts(svc), func(p port) bool { return p.name != "" && "_"+p.protocol == below[0] })) > 0
	case len(below) == 1:
		records = addressRecords(name, slices.DeleteFunc(z.endpoints(svc), func(h host) bool { return h.name != name }))
	default:
		hosts := z.hosts(svc)
		records = append(addressRecords(name, hosts), srvRecords(name, hosts, func(port) bool { return true })...)
	}
	return dns.Dedup(records, nil), len(records) > 0
}

// pointers returns the PTR records of name, which is the reverse name of a.
func (z zone) pointers(name string, a netip.Addr) (records []dns.RR) {
	for _, svc := range z.servicesAt(a) {
		for _, h := range z.hosts(svc) {
			if h.addr == a {
				records = append(records, &dns.PTR{Hdr: header(name, dns.TypePTR), Ptr: h.name})
			}
		}
	}
	return dns.Dedup(records, nil)
}

// A host is a name, one of its addresses, and the ports that it serves there.
type host struct {
	name  string
	addr  netip.Addr
	ports []port
}

type port struct {
	name, protocol string // in lower case
	number         int32
}

// hosts returns what a Service's name stands for: its cluster IPs or, if it is headless, its ready endpoints.
func (z zone) hosts(svc *corev1.Service) (hosts []host) {
	if svc.Spec.ClusterIP == corev1.ClusterIPNone {
		return z.endpoints(svc)
	}
	var ports []port
	for _, p := range svc.Spec.Ports {
		ports = append(ports, port{p.Name, strings.ToLower(string(p.Protocol)), p.Port})
	}
	for _, ip := range svc.Spec.ClusterIPs {
		if a, err := netip.ParseAddr(ip); err == nil {
			hosts = append(hosts, host{z.nameOf(svc), a, ports})
		}
	}
	return hosts
}

// endpoints names each ready endpoint by its hostname, or else by its address.
func (z zone) endpoints(svc *corev1.Service) (hosts []host) {
	for _, slice := range z.slices(svc) {
		var ports []port
		for _, p := range slice.Ports {
			if p.Port != nil {
				ports = append(ports, port{ptr.Deref(p.Name, ""), strings.ToLower(string(ptr.Deref(p.Protocol, corev1.ProtocolTCP))), *p.Port})
			}
		}
		for _, e := range slice.Endpoints {
			for _, ip := range e.Addresses {
				if a, err := netip.ParseAddr(ip); err == nil && (ptr.Deref(e.Conditions.Ready, true) || svc.Spec.PublishNotReadyAddresses) {
					hosts = append(hosts, host{ptr.Deref(e.Hostname, dashed(a)) + "." + z.nameOf(svc), a, ports})
				}
			}
		}
	}
	return hosts
}

func (z zone) nameOf(svc *corev1.Service) string {
	return svc.Name + "." + svc.Namespace + ".svc." + z.origin
}

func (z zone) soa() dns.RR {
	return &dns.SOA{
		Hdr: header(z.origin, dns.TypeSOA), Ns: "ns.dns." + z.origin, Mbox: "hostmaster." + z.origin,
		Serial: 1, Refresh: 7200, Retry: 1800, Expire: 86400, Minttl: ttl,
	}
}

func srvRecords(name string, hosts []host, wanted func(port) bool) (records []dns.RR) {
	for _, h := range hosts {
		for _, p := range h.ports {
			if wanted(p) {
				records = append(records, &dns.SRV{Hdr: header(name, dns.TypeSRV), Weight: 100, Port: uint16(p.number), Target: h.name})
			}
		}
	}
	return records
}

func addressRecords(name string, hosts []host) (records []dns.RR) {
	for _, h := range hosts {
		records = append(records, addressRecord(name, h.addr))
	}
	return records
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

// dashed writes an address as one label: 10-244-0-5 or fd00--5.
func dashed(a netip.Addr) string {
	return strings.ReplaceAll(strings.ReplaceAll(a.String(), ".", "-"), ":", "-")
}

func undashed(label string) (netip.Addr, bool) {
	a, err := netip.ParseAddr(strings.ReplaceAll(label, "-", "."))
	if err != nil {
		a, err = netip.ParseAddr(strings.ReplaceAll(label, "-", ":"))
	}
	return a, err == nil
}

// reversed returns the address that a name under in-addr.arpa or ip6.arpa stands for, if any.
func reversed(name string) (a netip.Addr) {
	labels := dns.SplitDomainName(name)
	slices.Reverse(labels)
	switch {
	case len(labels) == 2+4 && strings.HasSuffix(name, ".in-addr.arpa."):
		a, _ = netip.ParseAddr(strings.Join(labels[2:], "."))
	case len(labels) == 2+32 && strings.HasSuffix(name, ".ip6.arpa."):
		var groups []string
		for digits := range slices.Chunk(labels[2:], 4) {
			groups = append(groups, strings.Join(digits, ""))
		}
		a, _ = netip.ParseAddr(strings.Join(groups, ":"))
	}
	return a
}
