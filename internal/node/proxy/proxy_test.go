//go:build linux

package proxy

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/nftables"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"proa.dev/proa/internal/node/network"
	"proa.dev/proa/internal/node/network/nettest"
	"proa.dev/proa/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Isolate(m) }

// A rig is a node with no default route, pods a (.2), b (.3) and client (.4), and a neighbour outside the cluster.
type rig struct {
	*nettest.Node
	t                           testing.TB
	node, a, b, client, outside *nettest.Host
}

const podA, podB = "{addresses: [10.244.0.2], nodeName: here}", "{addresses: [10.244.0.3], nodeName: here}"

func newRig(t testing.TB) *rig {
	r := &rig{t: t, outside: nettest.NewHost(t)}
	nettest.Wire(t, "lan", nil, []string{"192.0.2.1/24", "2001:db8::1/64"}, r.outside, []string{"192.0.2.9/24", "2001:db8::9/64"})
	r.outside.Route(t, "0.0.0.0/0", "192.0.2.1")
	pods, err := network.OpenPods(t.TempDir())
	nettest.Must(t, err)
	t.Cleanup(func() { nettest.Must(t, network.Remove()) })
	nettest.Must(t, pods.SetRanges(nettest.Ranges("10.244.0.0/24", "fd00:244::/64")))
	pod := func(id string) *nettest.Host {
		h := nettest.NewPod(t, func(path string) ([]netip.Addr, error) { return pods.Attach(id, path, nil) })
		h.Serve(t, id, 8080)
		return h
	}
	r.a, r.b, r.client = pod("a"), pod("b"), pod("client")
	r.start(Options{})
	return r
}

func (r *rig) start(options Options, objects ...runtime.Object) {
	if r.Node != nil {
		r.Stop()
	}
	n := nettest.NewNode(r.t, append(objects, nettest.Parse[networkingv1.ServiceCIDR](r.t, `{metadata: {name: all}, spec: {cidrs: [10.96.0.0/16, "fd00:96::/112"]}}`))...)
	c := Config{NodeName: "here", PodRanges: nettest.Ranges("10.244.0.0/16", "fd00:244::/32"), Options: options, Log: n.Log}
	n.Go(r.t, func(ctx context.Context) error { return Run(ctx, c, n.Cluster, n.Rules) })
	r.Node = n
}

// service is a Service at 10.96.0.5:80, for TCP and UDP. more is added to its spec.
func service(t testing.TB, more string) *corev1.Service {
	return nettest.Parse[corev1.Service](t, `{metadata: {namespace: ns, name: web}, spec: {clusterIPs: [10.96.0.5, "fd00:96::5"],
		ports: [{name: t, port: 80, nodePort: 30080}, {name: u, protocol: UDP, port: 80, nodePort: 30080}, {name: s, protocol: SCTP, port: 80}], `+more+`}}`)
}

func slice(t testing.TB, endpoints ...string) *discoveryv1.EndpointSlice {
	return nettest.Parse[discoveryv1.EndpointSlice](t, `{metadata: {namespace: ns, name: web, labels: {kubernetes.io/service-name: web}},
		ports: [{name: t, port: 8080}, {name: u, port: 8080}, {name: s, port: 8080}], endpoints: [`+strings.Join(endpoints, ",")+`]}`)
}

func (r *rig) put(svc *corev1.Service, endpoints ...string) {
	r.t.Helper()
	resources := map[runtime.Object]string{svc: "services", slice(r.t, endpoints...): "endpointslices"}
	for object, plural := range resources {
		resource := corev1.SchemeGroupVersion.WithResource(plural)
		if object != svc {
			resource = discoveryv1.SchemeGroupVersion.WithResource(plural)
		}
		err := r.API.Tracker().Update(resource, object, "ns")
		if apierrors.IsNotFound(err) {
			err = r.API.Tracker().Create(resource, object, "ns")
		}
		nettest.Must(r.t, err)
	}
}

func TestClusterIP(t *testing.T) {
	r := newRig(t)
	r.put(service(t, ""), podA, `{addresses: ["fd00:244::2"], nodeName: here}`)
	for _, protocol := range []string{"tcp", "udp"} {
		r.client.Expect(t, protocol+" 10.96.0.5:80", "a saw 10.244.0.4")
		r.client.Expect(t, protocol+" [fd00:96::5]:80", "a saw fd00:244::4")
		r.a.Expect(t, protocol+" 10.96.0.5:80", "a saw 10.244.0.1") // hairpin
		r.a.Expect(t, protocol+" [fd00:96::5]:80", "a saw fd00:244::1")
		r.node.Expect(t, protocol+" 10.96.0.5:80", "a saw .*")
		r.node.Expect(t, protocol+" [fd00:96::5]:80", "a saw .*")
	}
	r.outside.Expect(t, "tcp 10.96.0.5:80", "a saw 10.244.0.1")
	r.client.Expect(t, "tcp 10.96.0.5:81", "refused")
	r.client.Expect(t, "tcp 10.96.0.6:80", "dropped")
	if port := sendSCTP(t, r.client, r.a, "10.96.0.5", 80); port != 8080 {
		t.Errorf("an SCTP packet arrived at port %d", port)
	}

	r.put(service(t, ""), podA, podB)
	r.client.Expect(t, "tcp 10.96.0.5:80", "b saw .*")
	r.client.Expect(t, "tcp 10.96.0.5:80", "a saw .*")

	r.put(service(t, ""))
	for _, target := range []string{"tcp 10.96.0.5:80", "udp 10.96.0.5:80", "tcp [fd00:96::5]:80"} {
		r.client.Expect(t, target, "refused")
	}
	r.node.Expect(t, "tcp 10.96.0.5:80", "refused")
	nettest.Must(t, r.API.CoreV1().Services("ns").Delete(t.Context(), "web", metav1.DeleteOptions{}))
	r.client.Expect(t, "tcp 10.96.0.5:80", "dropped")
}

// sendSCTP sends an association's first packet by a raw socket, as few kernels have SCTP loaded, and returns the port that it reaches.
func sendSCTP(t *testing.T, from, to *nettest.Host, address string, port uint16) uint16 {
	var ln net.PacketConn
	nettest.Must(t, to.Do(func() (err error) { ln, err = net.ListenPacket("ip4:132", "0.0.0.0"); return err }))
	defer ln.Close()
	packet := []byte{0x30, 0x39, 12: 1, 15: 20, 19: 1, 22: 16, 25: 1, 27: 1, 31: 1} // a header, and an INIT chunk
	binary.BigEndian.PutUint16(packet[2:], port)
	binary.LittleEndian.PutUint32(packet[8:], crc32.Checksum(packet, crc32.MakeTable(crc32.Castagnoli)))
	conn, err := from.Dial("ip4:132", address, nettest.Patience)
	nettest.Must(t, err)
	defer conn.Close()
	_, err = conn.Write(packet)
	nettest.Must(t, err)
	got := make([]byte, 100)
	_ = ln.SetDeadline(time.Now().Add(nettest.Patience))
	_, _, err = ln.ReadFrom(got)
	nettest.Must(t, err)
	return binary.BigEndian.Uint16(got[2:])
}

func get(url string) func() string {
	return func() string {
		response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get(url)
		if err != nil {
			return err.Error()
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return fmt.Sprint(response.StatusCode, " ", strings.TrimSpace(string(body)))
	}
}

func TestExternalTraffic(t *testing.T) {
	r := newRig(t)
	balanced := func(more string) *corev1.Service {
		svc := service(t, "type: LoadBalancer, externalIPs: [203.0.113.1], "+more)
		svc.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "203.0.113.2"}}
		return svc
	}
	frontends := []string{"tcp 192.0.2.1:30080", "udp 192.0.2.1:30080", "tcp 203.0.113.1:80", "tcp 203.0.113.2:80"}
	expectAll := func(from *nettest.Host, want string) {
		t.Helper()
		for _, f := range frontends {
			from.Expect(t, f, want)
		}
	}
	r.put(balanced(""), podA, `{addresses: ["fd00:244::2"]}`)
	expectAll(r.outside, "a saw 10.244.0.1")
	r.outside.Expect(t, "tcp [2001:db8::1]:30080", "a saw fd00:244::1")
	r.node.Expect(t, "tcp 192.0.2.1:30080", "a saw .*")
	r.node.Expect(t, "tcp 127.0.0.1:30080", "refused")

	const local, remoteB = "externalTrafficPolicy: Local, healthCheckNodePort: 31000", "{addresses: [10.244.0.3], nodeName: there}"
	r.put(balanced(local), podA, remoteB)
	expectAll(r.outside, "a saw 192.0.2.9")
	nettest.Eventually(t, "health check", `200 .*"name":"web".*"localEndpoints":1.*`, get("http://192.0.2.1:31000/healthz"))
	r.put(balanced(local), remoteB)
	expectAll(r.outside, "dropped")
	expectAll(r.client, "b saw 10.244.0.4")
	nettest.Eventually(t, "health check", `503 .*"localEndpoints":0.*`, get("http://192.0.2.1:31000/healthz"))

	r.put(balanced("loadBalancerSourceRanges: [198.51.100.0/24]"), podA)
	r.outside.Expect(t, "tcp 203.0.113.1:80", "a saw .*")
	r.outside.Expect(t, "tcp 203.0.113.2:80", "dropped")
	nettest.Eventually(t, "health check", ".*refused", get("http://192.0.2.1:31000/healthz"))
	r.put(balanced("loadBalancerSourceRanges: [198.51.100.0/24, 192.0.2.9/32]"), podA)
	r.outside.Expect(t, "tcp 203.0.113.2:80", "a saw .*")

	r.start(Options{NodePortAddresses: nettest.Ranges("10.244.0.0/24")}, balanced(""), slice(t, podB))
	r.client.Expect(t, "tcp 10.244.0.1:30080", "b saw .*")
	r.outside.Expect(t, "tcp 192.0.2.1:30080", "refused")
}

func TestAffinity(t *testing.T) {
	r := newRig(t)
	sticky := service(t, "sessionAffinity: ClientIP")
	r.put(sticky, podB)
	r.client.Expect(t, "tcp 10.96.0.5:80", "b saw .*")
	r.put(sticky, podA, podB, `{addresses: ["fd00:244::2"]}`)
	r.client.Expect(t, "tcp [fd00:96::5]:80", "a saw .*") // so the update is in
	for range 20 {
		for _, address := range []string{"10.96.0.5:80", "192.0.2.1:30080"} {
			if got := r.client.Ask("tcp", address, nettest.Patience); !strings.HasPrefix(got, "b saw") {
				t.Fatalf("%s: got %q, want the client to stay with b", address, got)
			}
		}
	}
	for range 6 { // a proxy that forgot would choose b again by chance once in 64 runs
		r.start(Options{}, sticky, slice(t, podA, podB))
		nettest.Eventually(t, "the restart", "200 .*", get("http://127.0.0.1:10256/healthz"))
		if got := r.client.Ask("tcp", "10.96.0.5:80", nettest.Patience); !strings.HasPrefix(got, "b saw") {
			t.Fatalf("after a restart: got %q, want the client to stay with b", got)
		}
	}
	r.put(sticky, podA)
	r.client.Expect(t, "tcp 10.96.0.5:80", "a saw .*")
	r.put(service(t, ""), podA, podB)
	r.client.Expect(t, "tcp 10.96.0.5:80", "b saw .*")
}

func TestUDPFlowsMove(t *testing.T) {
	r := newRig(t)
	for _, address := range []string{"192.0.2.1:30080", "10.96.0.5:80"} { // the first flow begins before the Service does
		flow, err := r.client.Dial("udp", address, nettest.Patience)
		nettest.Must(t, err)
		defer flow.Close()
		ask := func() string { return nettest.Exchange(flow, 200*time.Millisecond) }
		ask()
		for _, step := range [][2]string{{podA, "a saw .*"}, {podB, "b saw .*"}} {
			r.put(service(t, ""), step[0])
			nettest.Eventually(t, address, step[1], ask)
		}
	}
}

func TestRollingUpdateAndRestartLoseNothing(t *testing.T) {
	r := newRig(t)
	r.put(service(t, ""), podA)
	r.client.Expect(t, "tcp 10.96.0.5:80", "a saw .*")
	ctx, stop := context.WithCancel(t.Context())
	var load sync.WaitGroup
	defer load.Wait()
	defer stop()
	load.Go(func() {
		for ctx.Err() == nil {
			if got := r.client.Ask("tcp", "10.96.0.5:80", nettest.Patience); !strings.Contains(got, " saw ") {
				t.Errorf("a request failed: %s", got)
			}
		}
	})
	for range 10 {
		r.put(service(t, ""), podA, podB)
		r.node.Expect(t, "tcp 10.96.0.5:80", "b saw .*")
		r.put(service(t, ""), "{addresses: [10.244.0.4], conditions: {ready: false, serving: true, terminating: true}}")
		r.node.Expect(t, "tcp 10.96.0.5:80", "client saw .*")
		r.put(service(t, ""), podA)
		r.node.Expect(t, "tcp 10.96.0.5:80", "a saw .*")
	}
	r.start(Options{}, service(t, ""), slice(t, podB))
	r.node.Expect(t, "tcp 10.96.0.5:80", "b saw .*")
}

func TestRulesComeBack(t *testing.T) {
	r := newRig(t)
	r.put(service(t, ""), podA)
	table := &nftables.Table{Name: "proa-proxy", Family: nftables.TableFamilyIPv4}
	for _, damage := range []func(*nftables.Conn){
		(*nftables.Conn).FlushRuleset,
		func(c *nftables.Conn) { c.FlushTable(table) },
		func(c *nftables.Conn) { c.FlushSet(&nftables.Set{Table: table, Name: "address-endpoints"}) },
	} {
		r.client.Expect(t, "tcp 10.96.0.5:80", "a saw .*")
		var other nftables.Conn
		damage(&other)
		nettest.Must(t, other.Flush())
	}
	r.client.Expect(t, "tcp 10.96.0.5:80", "a saw .*")
	nettest.Must(t, network.RouteServices(nil))
	r.node.Expect(t, "tcp 10.96.0.5:80", "a saw .*")
}

func TestHealth(t *testing.T) {
	r := newRig(t)
	nettest.Eventually(t, "healthz", "200 .*lastUpdated.*", get("http://127.0.0.1:10256/healthz"))
	nettest.Eventually(t, "the mode", "200 nftables", get("http://127.0.0.1:10249/proxyMode"))
	nettest.Eventually(t, "metrics", "(?s)200 .*kubeproxy_sync_proxy_rules_duration_seconds_count [1-9].*", get("http://127.0.0.1:10249/metrics"))
	nettest.Must(t, r.API.Tracker().Add(nettest.Parse[corev1.Node](t, "{metadata: {name: here}, spec: {taints: [{key: ToBeDeletedByClusterAutoscaler}]}}")))
	nettest.Eventually(t, "healthz", "503 .*", get("http://127.0.0.1:10256/healthz"))
	nettest.Eventually(t, "livez", "200 .*", get("http://127.0.0.1:10256/livez"))
}

// BenchmarkTenThousandServices times a cold start, and then one change, each until a connection shows it.
func BenchmarkTenThousandServices(b *testing.B) {
	r := newRig(b)
	objects := []runtime.Object{service(b, ""), slice(b, podA)}
	svc, endpoints := service(b, ""), slice(b, podA, podB, "{addresses: [10.244.1.2], nodeName: there}")
	svc.Spec.Ports = []corev1.ServicePort{{Name: "t", Port: 80}}
	for i := range 10_000 {
		svc, endpoints = svc.DeepCopy(), endpoints.DeepCopy()
		svc.Name, svc.Spec.ClusterIPs = fmt.Sprint("s", i), []string{fmt.Sprintf("10.96.%d.%d", 1+i/250, i%250)}
		endpoints.Name, endpoints.Labels[discoveryv1.LabelServiceName] = svc.Name, svc.Name
		objects = append(objects, svc, endpoints)
	}
	await := func(want string) {
		nettest.Eventually(b, "the Service", want, func() string { return r.client.Ask("tcp", "10.96.0.5:80", 10*time.Millisecond) })
	}
	r.start(Options{}, objects...)
	began := time.Now()
	await("a saw .*")
	cold := time.Since(began)
	// The count of endpoints changes each time, which is the costlier kind of change.
	steps := []struct {
		slice *discoveryv1.EndpointSlice
		want  string
	}{{slice(b, podB, "{addresses: [10.244.0.4]}"), "(b|client) saw .*"}, {slice(b, podA), "a saw .*"}}
	for i := 0; b.Loop(); i++ {
		nettest.Must(b, r.API.Tracker().Update(discoveryv1.SchemeGroupVersion.WithResource("endpointslices"), steps[i%2].slice, "ns"))
		await(steps[i%2].want)
	}
	b.ReportMetric(cold.Seconds(), "cold-s")
}
