//go:build linux

package dns

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	clienttesting "k8s.io/client-go/testing"

	"proa.dev/proa/internal/node/network"
	"proa.dev/proa/internal/node/network/nettest"
	"proa.dev/proa/internal/node/network/policy"
	"proa.dev/proa/internal/node/proxy"
	"proa.dev/proa/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Isolate(m) }

const address = "10.96.0.10"

func objects(t *testing.T) (all []runtime.Object) {
	for name, spec := range map[string]string{
		"web":    `clusterIPs: [10.96.0.5, "fd00:96::5"], ports: [{name: http, protocol: TCP, port: 80}]`,
		"db":     "clusterIP: None",
		"big":    "clusterIP: None",
		"empty":  "clusterIP: None",
		"out":    "type: ExternalName, externalName: found.example",
		"broken": "type: ExternalName, externalName: missing.example",
		"in":     "type: ExternalName, externalName: web.ns.svc.cluster.local",
		"long":   "type: ExternalName, externalName: " + strings.Repeat("a", 64) + ".example",
		"circle": "type: ExternalName, externalName: circle.ns.svc.cluster.local",
	} {
		all = append(all, nettest.Parse[corev1.Service](t, fmt.Sprintf("{metadata: {namespace: ns, name: %s}, spec: {%s}}", name, spec)))
	}
	var many []string
	for i := range 200 {
		many = append(many, fmt.Sprintf("{addresses: [10.244.9.%d]}", i))
	}
	for name, endpoints := range map[string]string{
		"db": `{addresses: [10.244.1.1], hostname: db-0}, {addresses: ["fd00:244::1:1"], hostname: db-0}, {addresses: [10.244.1.2]},
			{addresses: [10.244.1.3], hostname: db-2, conditions: {ready: false}}`,
		"big": strings.Join(many, ","),
	} {
		all = append(all, nettest.Parse[discoveryv1.EndpointSlice](t, fmt.Sprintf(`{ports: [{name: sql, port: 5432}], endpoints: [%s],
			metadata: {namespace: ns, name: %[2]s, labels: {kubernetes.io/service-name: %[2]s, service.kubernetes.io/headless: ""}}}`, endpoints, name)))
	}
	return all
}

// start runs the server at an address, with these resolvers, and returns a pod.
func start(t *testing.T, n *nettest.Node, at string, resolvers ...string) *nettest.Host {
	pods, err := network.OpenPods(t.TempDir())
	nettest.Must(t, err)
	t.Cleanup(func() { n.Stop(); nettest.Must(t, network.Remove()) })
	nettest.Must(t, pods.SetRanges(nettest.Ranges("10.244.0.0/24", "fd00:244::/64")))
	c := Config{
		Address: netip.MustParseAddr(at), Domain: "cluster.local", ResolvConf: filepath.Join(t.TempDir(), "resolv.conf"),
		NodeName: "here", PodRanges: nettest.Ranges("10.244.0.0/16", "fd00:244::/32"), Log: n.Log,
	}
	nettest.Must(t, os.WriteFile(c.ResolvConf, []byte("nameserver "+strings.Join(resolvers, "\nnameserver ")), 0o600))
	n.Go(t, func(ctx context.Context) error { return Run(ctx, c, n.Cluster, n.Rules) })
	pod := nettest.NewPod(t, func(path string) ([]netip.Addr, error) { return pods.Attach("pod", path, nil) })
	nettest.Eventually(t, "start", "NOERROR.*|SERVFAIL.*", func() string { return ask(nil, "tcp", at, "cluster.local SOA") })
	return pod
}

// resolve runs a resolver on loopback.
func resolve(t *testing.T, handler dns.HandlerFunc) (address string) {
	udp, err := net.ListenPacket("udp", "127.0.0.53:53")
	nettest.Must(t, err)
	t.Cleanup(func() { _ = udp.Close() })
	go func() { _ = dns.ActivateAndServe(nil, udp, handler) }()
	return "127.0.0.53"
}

// ask sends a question such as "web.ns.svc.cluster.local A", and returns the reply's code and answers.
func ask(from *nettest.Host, transport, server, question string) string {
	name, qtype, _ := strings.Cut(question, " ")
	if reverse, err := dns.ReverseAddr(name); err == nil {
		name = reverse
	}
	conn, err := from.Dial(transport, net.JoinHostPort(server, "53"), time.Second)
	if err != nil {
		return err.Error()
	}
	defer conn.Close()
	reply, _, err := (&dns.Client{Timeout: 5 * time.Second}).ExchangeWithConn(new(dns.Msg).SetQuestion(dns.Fqdn(name), dns.StringToType[qtype]), &dns.Conn{Conn: conn})
	if err != nil {
		return err.Error()
	} else if reply.Truncated {
		return "truncated"
	}
	var answers []string
	for _, rr := range reply.Answer {
		answers = append(answers, " "+strings.TrimPrefix(rr.String(), rr.Header().String()))
	}
	slices.Sort(answers)
	return dns.RcodeToString[reply.Rcode] + strings.Join(slices.Compact(answers), ",")
}

func TestRecords(t *testing.T) {
	upstream := resolve(t, func(w dns.ResponseWriter, query *dns.Msg) {
		reply := failure(query, dns.RcodeNameError)
		if query.Question[0].Name == "found.example." {
			reply.Rcode, reply.Answer = dns.RcodeSuccess, []dns.RR{addressRecord("found.example.", netip.MustParseAddr("192.0.2.7"))}
		}
		_ = w.WriteMsg(reply)
	})
	pod := start(t, nettest.NewNode(t, objects(t)...), address, address, "127.0.0.54", upstream) // ourselves, one that is down, one that works
	// ~ stands for .ns.svc.cluster.local
	for question, want := range map[string]string{
		"dns-version.cluster.local TXT": `NOERROR "1.1.0"`,
		"cluster.local NS":              "NOERROR ns.dns.cluster.local.",
		"ns.dns.cluster.local A":        "NOERROR 10.96.0.10",

		"web~ A":              "NOERROR 10.96.0.5",
		"WeB~ AAAA":           "NOERROR fd00:96::5",
		"web~ MX":             "NOERROR",
		"_http._tcp.web~ SRV": "NOERROR 0 100 80 web~.",
		"_http._udp.web~ SRV": "NXDOMAIN",
		"_tcp.web~ SRV":       "NOERROR",
		"10.96.0.5 PTR":       "NOERROR web~.",
		"fd00:96::5 PTR":      "NOERROR web~.",

		"db~ A":             "NOERROR 10.244.1.1, 10.244.1.2",
		"db-0.db~ A":        "NOERROR 10.244.1.1",
		"db-0.db~ AAAA":     "NOERROR fd00:244::1:1",
		"10-244-1-2.db~ A":  "NOERROR 10.244.1.2",
		"db-2.db~ A":        "NXDOMAIN",
		"_sql._tcp.db~ SRV": "NOERROR 0 100 5432 10-244-1-2.db~., 0 100 5432 db-0.db~.",
		"10.244.1.1 PTR":    "NOERROR db-0.db~.",
		"10.244.1.2 PTR":    "NOERROR 10-244-1-2.db~.",
		"10.244.1.3 PTR":    "NXDOMAIN",
		"empty~ A":          "NXDOMAIN",

		"out~ CNAME":  "NOERROR found.example.",
		"out~ A":      "NOERROR 192.0.2.7, found.example.",
		"broken~ A":   "NOERROR missing.example.",
		"in~ A":       "NOERROR 10.96.0.5, web~.",
		"long~ A":     "SERVFAIL",
		"long~ CNAME": "SERVFAIL",
		`db-0\.db~ A`: "NXDOMAIN", // a dot inside a label
		"circle~ A":   "NOERROR circle~.",

		"10-244-3-4.ns.pod.cluster.local A":     "NOERROR 10.244.3.4",
		"fd00-244--4.ns.pod.cluster.local AAAA": "NOERROR fd00:244::4",
		"10-244-3-999.ns.pod.cluster.local A":   "NXDOMAIN",
		"ns.svc.cluster.local A":                "NOERROR",
		"other.svc.cluster.local A":             "NXDOMAIN",
		"nothing~ A":                            "NXDOMAIN",
		"a.b.c.web~ A":                          "NXDOMAIN",
		"cluster.local AXFR":                    "REFUSED",

		"found.example A":   "NOERROR 192.0.2.7",
		"missing.example A": "NXDOMAIN",
	} {
		expand := strings.NewReplacer("~", ".ns.svc.cluster.local").Replace
		for transport, from := range map[string]*nettest.Host{"udp": pod, "tcp": pod, "udp4": nil} {
			if got := ask(from, transport, address, expand(question)); got != expand(want) {
				t.Errorf("%s over %s: got %q, want %q", question, transport, got, expand(want))
			}
		}
	}
	const big = "big.ns.svc.cluster.local A"
	if udp, tcp := ask(pod, "udp", address, big), ask(pod, "tcp", address, big); udp != "truncated" || strings.Count(tcp, "10.244.9.") != 200 {
		t.Errorf("a large answer is %q over UDP and %q over TCP", udp, tcp)
	}
}

func TestForwardedAnswersLastAsLongAsTheirTTL(t *testing.T) {
	var asked atomic.Int32
	pod := start(t, nettest.NewNode(t), address, resolve(t, func(w dns.ResponseWriter, query *dns.Msg) {
		name, reply := query.Question[0].Name, new(dns.Msg).SetReply(query)
		reply.Answer = []dns.RR{addressRecord(name, netip.AddrFrom4([4]byte{192, 0, 2, byte(asked.Add(1))}))}
		reply.Answer[0].Header().Ttl = map[string]uint32{"lasting.example.": 3600}[name]
		_ = w.WriteMsg(reply)
	}))
	var got []string
	for _, name := range []string{"lasting", "LASTING", "fleeting", "fleeting"} {
		got = append(got, strings.TrimPrefix(ask(pod, "udp", address, name+".example A"), "NOERROR 192.0.2."))
	}
	if want := []string{"1", "1", "2", "3"}; !slices.Equal(got, want) {
		t.Errorf("got the resolver's answers %v, want %v", got, want)
	}
}

// A cluster may have a kube-dns Service at our address, and policies that let pods reach only that.
func TestBesideTheProxyAndPolicies(t *testing.T) {
	n := nettest.NewNode(t, append(objects(t),
		nettest.Parse[corev1.Service](t, "{metadata: {namespace: kube-system, name: kube-dns}, spec: {clusterIPs: [10.96.0.10], ports: [{port: 53}, {port: 53, protocol: UDP}]}}"),
		nettest.Parse[corev1.Namespace](t, "{metadata: {name: kube-system}}"),
		nettest.Parse[networkingv1.NetworkPolicy](t, `{metadata: {namespace: ns, name: udp-dns}, spec: {policyTypes: [Egress], egress: [
			{ports: [{port: 53, protocol: UDP}], to: [{namespaceSelector: {}, podSelector: {matchLabels: {k8s-app: kube-dns}}}]}]}}`))...)
	pod := start(t, n, address)
	n.Go(t, func(ctx context.Context) error { return proxy.Run(ctx, proxy.Config{Log: n.Log}, n.Cluster, n.Rules) })
	pod.Expect(t, "tcp 10.96.0.5:80", "refused")
	enforcer := policy.New(policy.Config{NodeName: "here", DNS: netip.MustParseAddr(address), Log: n.Log}, n.Cluster, n.Rules)
	nettest.Must(t, enforcer.Admit(t.Context(), nettest.Parse[corev1.Pod](t, "metadata: {namespace: ns, name: pod}"), []string{"10.244.0.2"}))
	const question, want = "web.ns.svc.cluster.local A", "NOERROR 10.96.0.5"
	if udp, node := ask(pod, "udp", address, question), ask(nil, "tcp", address, question); udp != want || node != want {
		t.Errorf("the pod got %q and the node %q", udp, node)
	}
	if got := ask(pod, "tcp", address, question); !strings.Contains(got, "timeout") {
		t.Errorf("over TCP, which the policy does not allow, the pod got %q", got)
	}
}

func TestIPv6Address(t *testing.T) {
	pod := start(t, nettest.NewNode(t, objects(t)...), "fd00:96::a")
	for _, from := range []*nettest.Host{pod, nil} {
		for _, transport := range []string{"udp", "tcp"} {
			if got := ask(from, transport, "fd00:96::a", "web.ns.svc.cluster.local A"); got != "NOERROR 10.96.0.5" {
				t.Errorf("over %s: got %q", transport, got)
			}
		}
	}
}

func TestOtherMachinesAreRefused(t *testing.T) {
	outside := nettest.NewHost(t)
	nettest.Wire(t, "lan", nil, []string{"192.0.2.1/24"}, outside, []string{"192.0.2.9/24"})
	outside.Route(t, address+"/32", "192.0.2.1")
	start(t, nettest.NewNode(t, objects(t)...), address)
	for _, transport := range []string{"udp", "tcp"} {
		if got := ask(outside, transport, address, "web.ns.svc.cluster.local A"); got != "REFUSED" {
			t.Errorf("over %s: got %q", transport, got)
		}
	}
}

func TestAResolverThatAsksUsBackMakesNoLoop(t *testing.T) {
	var asked atomic.Int32
	pod := start(t, nettest.NewNode(t), address, resolve(t, func(w dns.ResponseWriter, query *dns.Msg) {
		asked.Add(1)
		if reply, _, err := (&dns.Client{Timeout: nettest.Patience}).Exchange(query, address+":53"); err == nil {
			_ = w.WriteMsg(reply)
		}
	}))
	if got := ask(pod, "udp", address, "found.example A"); got != "SERVFAIL" || asked.Load() != 1 {
		t.Errorf("got %q after %d rounds, want SERVFAIL after one", got, asked.Load())
	}
}

func TestWhileTheServerIsAway(t *testing.T) {
	n := nettest.NewNode(t, objects(t)...)
	var away atomic.Bool
	services := watch.NewFake()
	n.API.PrependReactor("list", "services", func(clienttesting.Action) (bool, runtime.Object, error) {
		return away.Load(), nil, errors.New("the server is away")
	})
	n.API.PrependWatchReactor("services", func(clienttesting.Action) (bool, watch.Interface, error) {
		return true, services, nil
	})
	away.Store(true)
	pod := start(t, n, address)
	web := func() string { return ask(pod, "udp", address, "web.ns.svc.cluster.local A") }
	if got := web(); got != "SERVFAIL" {
		t.Errorf("before the Services have loaded: got %q", got)
	}
	away.Store(false)
	nettest.Eventually(t, "once they have", "NOERROR 10.96.0.5", web)
	away.Store(true)
	services.Stop()
	var other nftables.Conn
	other.FlushRuleset()
	nettest.Must(t, other.Flush())
	nettest.Eventually(t, "after the watch and the rules were lost", "NOERROR 10.96.0.5", web)
}

func TestFederatedNames(t *testing.T) {
	// The hub is not among the machine's resolvers. It has an address only for the name of this node's zone.
	hub := resolve(t, func(w dns.ResponseWriter, query *dns.Msg) {
		name, reply := query.Question[0].Name, new(dns.Msg).SetReply(query)
		if strings.HasSuffix(name, ".ns.fed.svc.eu-a.eu.example.com.") {
			reply.Answer = []dns.RR{addressRecord(name, netip.MustParseAddr("192.0.2.7"))}
		}
		_ = w.WriteMsg(reply)
	})
	signpost := func(namespace, federation string) runtime.Object {
		return nettest.Parse[corev1.Service](t, fmt.Sprintf(`{spec: {type: ExternalName, externalName: example.com},
			metadata: {namespace: %s, name: sign, labels: {proa.dev/federation: %s}, annotations: {proa.dev/dns-server: "%s:53"}}}`, namespace, federation, hub))
	}
	node := nettest.Parse[corev1.Node](t, `metadata: {name: here, labels: {topology.kubernetes.io/region: eu, topology.kubernetes.io/zone: EU.a}}`)
	pod := start(t, nettest.NewNode(t, append(objects(t), node, signpost("kube-system", "fed"), signpost("ns", "untrusted"))...), address)
	for name, want := range map[string]string{
		"db.ns.fed.svc.cluster.local":       "NOERROR 10.244.1.1, 10.244.1.2, db.ns.svc.cluster.local.",
		"web.ns.fed.svc.cluster.local":      "NOERROR 192.0.2.7, web.ns.fed.svc.eu-a.eu.example.com.", // no ready endpoint here
		"far.ns.fed.svc.cluster.local":      "NOERROR 192.0.2.7, far.ns.fed.svc.eu-a.eu.example.com.",
		"db.ns.fed.svc.eu-a.eu.example.com": "NOERROR 192.0.2.7",
		"www.example.com":                   "SERVFAIL", // for the machine's resolvers, of which there are none
		"db.ns.untrusted.svc.cluster.local": "NXDOMAIN",
	} {
		nettest.Eventually(t, name, want, func() string { return ask(pod, "udp", address, name+" A") })
	}
}

func TestStartWithoutTheServer(t *testing.T) {
	t.Cleanup(func() { nettest.Must(t, network.Remove()) })
	c := Config{
		Address: netip.MustParseAddr(address), NodeIP: netip.MustParseAddr(address), Domain: "cluster.local",
		PodRanges: nettest.Ranges("10.244.0.0/16"), StateFile: filepath.Join(t.TempDir(), "dns.json"),
	}
	run := func(n *nettest.Node) {
		c.Log = n.Log
		n.Go(t, func(ctx context.Context) error { return Run(ctx, c, n.Cluster, n.Rules) })
	}
	expect := func(question, want string) {
		t.Helper()
		nettest.Eventually(t, question, want, func() string { return ask(nil, "udp", address, question) })
	}
	first := nettest.NewNode(t, objects(t)...)
	run(first)
	nettest.Eventually(t, "the file", "<nil>", func() string { _, err := os.Stat(c.StateFile); return fmt.Sprint(err) })
	first.Stop()

	var back atomic.Bool
	second := nettest.NewNode(t) // whose server has lost every Service
	second.API.PrependReactor("list", "services", func(clienttesting.Action) (bool, runtime.Object, error) {
		return !back.Load(), nil, errors.New("the server is away")
	})
	run(second)
	expect("web.ns.svc.cluster.local A", "NOERROR 10.96.0.5")
	expect("db-0.db.ns.svc.cluster.local A", "NOERROR 10.244.1.1")
	expect("10.244.1.1 PTR", "NOERROR db-0.db.ns.svc.cluster.local.")
	back.Store(true)
	expect("web.ns.svc.cluster.local A", "NXDOMAIN")
}
