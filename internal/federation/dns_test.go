package federation_test

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"proa.dev/proa/internal/server"
	"proa.dev/proa/internal/server/servertest"
)

func TestDNSLeadsToHealthyMembers(t *testing.T) {
	taken := must(net.Listen("tcp", "127.0.0.1:0"))
	address := taken.Addr().(*net.TCPAddr).AddrPort()
	w := federateWith(t, func(c *server.Config) { c.FederationDNS.Zone, c.FederationDNS.Listen = "example.com", address }, "a", "b")
	awaitAnswer := func(want string) {
		t.Helper()
		servertest.Eventually(t, func() error {
			reply, err := dns.Exchange(new(dns.Msg).SetQuestion("web.default.federation.svc.example.com.", dns.TypeA), address.String())
			if err != nil {
				return err
			}
			var got []string
			for _, record := range reply.Answer {
				got = append(got, dns.Field(record, 1))
			}
			slices.Sort(got)
			if got := strings.Join(append(got, dns.RcodeToString[reply.Rcode]), " "); got != want {
				return fmt.Errorf("the answer is %s, want %s", got, want)
			}
			return nil
		})
	}
	serve := func(member string, ready bool) {
		w.in[member].apply("EndpointSlice/web", `metadata: {labels: {kubernetes.io/service-name: web, proa.dev/hub: %s}},
			addressType: IPv4, endpoints: [{addresses: [10.244.0.1], conditions: {ready: %t}}]`, w.in[member].get("service/web", marked), ready)
	}
	const published = `{.status.conditions[?(@.type=="federation.proa.dev/Published")]['reason','message']}`

	w.hub.apply("Service/web", "spec: {type: LoadBalancer, ports: [{port: 80}]}")
	w.hub.awaitWords("service/web", published, "--federation-dns-listen")
	w.awaitEvent("web", "DNSNotListening")
	must(0, taken.Close())
	awaitAnswer("NOERROR")
	w.in["a"].await("service/kube-system/federation-federation", "{.spec.externalName}", "example.com")

	for member, ingress := range map[string]string{"a": "ip: 192.0.2.1", "b": "hostname: localhost"} {
		w.in[member].arrival("service/web")
		w.in[member].patch("service/web", "status: {loadBalancer: {ingress: [{"+ingress+"}]}}", "status")
		serve(member, member == "a")
	}
	awaitAnswer("192.0.2.1 NOERROR")
	w.hub.await("service/web", published, "PartlyHealthy web.default.federation.svc.example.com leads to a; b: no ready endpoint")
	serve("b", true)
	awaitAnswer("127.0.0.1 192.0.2.1 NOERROR")
	w.hub.await("service/web", "{.status.loadBalancer.ingress[*]['ip','hostname']}", "192.0.2.1 localhost")

	w.cut("b")
	awaitAnswer("192.0.2.1 NOERROR")
	w.cut("a")
	w.hub.awaitWords("service/web", published, "LastKnown")
	awaitAnswer("192.0.2.1 NOERROR")

	w.hub.delete("service/web")
	awaitAnswer("NXDOMAIN")
}
