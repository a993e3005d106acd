package dns

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"github.com/spf13/pflag"
)

func TestAnswers(t *testing.T) {
	at := func(region, zone, address string) site {
		return site{region: region, zones: []string{zone}, addresses: []netip.Addr{netip.MustParseAddr(address)}}
	}
	listings := map[string]listing{
		"web":  {sites: []site{at("eu", "eu-a", "192.0.2.1"), at("eu", "EU.b", "192.0.2.2"), at("us", "us-a", "192.0.2.3"), at("", "", "2001:db8::1")}},
		"down": {},
		"new":  {partial: true},
	}
	z := zone{origin: "example.com.", federation: "fed", server: netip.MustParseAddr("192.0.2.53"), find: func(namespace, name string) (listing, bool) {
		l, exists := listings[name]
		return l, exists && namespace == "ns"
	}}
	for question, want := range map[string]string{
		"web.ns.fed.svc.example.com A":           "NOERROR 192.0.2.1 192.0.2.2 192.0.2.3",
		"web.ns.fed.svc.example.com AAAA":        "NOERROR 2001:db8::1",
		"web.ns.fed.svc.eu.example.com A":        "NOERROR 192.0.2.1 192.0.2.2",
		"WEB.ns.fed.svc.eu-b.eu.Example.com A":   "NOERROR 192.0.2.2",
		"web.ns.fed.svc.us-b.us.example.com A":   "NOERROR 192.0.2.3 web.ns.fed.svc.us.example.com.",
		"web.ns.fed.svc.eu-a.ap.example.com A":   "NOERROR 192.0.2.1 192.0.2.2 192.0.2.3 web.ns.fed.svc.ap.example.com. web.ns.fed.svc.example.com.",
		"web.ns.fed.svc.ap.example.com CNAME":    "NOERROR web.ns.fed.svc.example.com.",
		"web.ns.fed.svc.example.com TXT":         "NOERROR (SOA)",
		"down.ns.fed.svc.eu.example.com A":       "NOERROR down.ns.fed.svc.example.com. (SOA)",
		"new.ns.fed.svc.eu.example.com A":        "SERVFAIL",
		"web.other.fed.svc.example.com A":        "NXDOMAIN (SOA)",
		"web.ns.other.svc.example.com A":         "NXDOMAIN (SOA)",
		"web.ns.fed.svc.x.eu-a.eu.example.com A": "NXDOMAIN (SOA)",
		"ns.fed.svc.eu-a.eu.example.com A":       "NOERROR (SOA)",
		"svc.eu-a.eu.example.com A":              "NOERROR (SOA)",
		"eu-a.eu.example.com A":                  "NOERROR (SOA)",
		"example.com NS":                         "NOERROR ns.example.com.",
		"ns.example.com A":                       "NOERROR 192.0.2.53",
		"example.com AXFR":                       "REFUSED",
		"notexample.com A":                       "REFUSED",
	} {
		name, qtype, _ := strings.Cut(question, " ")
		reply := z.answer(new(dns.Msg).SetQuestion(name+".", dns.StringToType[qtype]))
		var got []string
		for _, record := range reply.Answer {
			got = append(got, dns.Field(record, 1))
		}
		if slices.Sort(got); len(reply.Ns) > 0 {
			got = append(got, "(SOA)")
		}
		if got := strings.Join(append([]string{dns.RcodeToString[reply.Rcode]}, got...), " "); got != want {
			t.Errorf("%s: got %s, want %s", question, got, want)
		}
	}
}

func TestFlags(t *testing.T) {
	for args, want := range map[string]string{
		"--federation-dns-zone=Example.com.":                                          "example.com:53 {\n    cache 5\n    forward . 192.0.2.1:1053\n}",
		"--federation-dns-zone=a.b --federation-dns-listen=192.0.2.2:53":              "forward . 192.0.2.2:53",
		"--federation-dns-zone=a.b --federation-dns-advertise-address=192.0.2.3:5300": "forward . 192.0.2.3:5300",
		"--federation-dns-zone=a..b":                                                  "--federation-dns-zone is",
		"--federation-dns-zone=a.b --federation-name=a.b":                             "--federation-name is",
		"--federation-dns-zone=a.b --federation-dns-listen=192.0.2.2:0":               "need a port",
		"--federation-name=shop":                                                      "need --federation-dns-zone",
	} {
		c, flags := Defaults(), pflag.NewFlagSet("", pflag.ContinueOnError)
		c.AddFlags(flags)
		got := fmt.Sprint(flags.Parse(strings.Fields(args)), c.Validate(), c.Beside(netip.IPv6Unspecified(), netip.MustParseAddr("192.0.2.1")).Stanza())
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", args, got, want)
		}
	}
}
