//go:build linux

package network

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/node/network/nettest"
	"proa.dev/proa/internal/node/network/nft"
	"proa.dev/proa/internal/node/network/watch"
)

func nodeObject(name, address string, ranges ...string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.NodeSpec{PodCIDRs: ranges},
		Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address}}},
	}
}

func configFor(node *corev1.Node) Config {
	return Config{NodeName: node.Name, NodeIP: addressOf(node, nft.IPv4), PodRanges: nettest.Ranges("10.244.0.0/16", "fd00:244::/32")}
}

func TestPlan(t *testing.T) {
	self := nodeObject("a", "192.0.2.1", "10.244.0.0/24")
	for name, c := range map[string]struct {
		other  *corev1.Node
		always bool
		want   string
	}{
		"neighbour":           {nodeObject("b", "192.0.2.2", "10.244.1.0/24"), false, "[10.244.1.0/24 via 192.0.2.2]"},
		"always tunnel":       {nodeObject("b", "192.0.2.2", "10.244.1.0/24"), true, "[10.244.1.0/24 tunnel 192.0.2.2]"},
		"behind a router":     {nodeObject("b", "198.51.100.2", "10.244.1.0/24"), false, "[10.244.1.0/24 tunnel 198.51.100.2]"},
		"IPv6 pods only":      {nodeObject("b", "192.0.2.2", "fd00:244:1::/64"), false, "[fd00:244:1::/64 tunnel 192.0.2.2]"},
		"no address reported": {nodeObject("b", "", "10.244.1.0/24"), false, "[]"},
	} {
		config := configFor(self)
		config.AlwaysTunnel = c.always
		var got []string
		for _, p := range planFor(config, []*corev1.Node{self, c.other}, nettest.Ranges("192.0.2.0/24")).paths {
			got = append(got, fmt.Sprint(p.pods, map[bool]string{false: " via ", true: " tunnel "}[p.tunnel], p.node))
		}
		if fmt.Sprint(got) != c.want {
			t.Errorf("%s: got %v, want %s", name, got, c.want)
		}
	}
}

// startNode runs the network of the test's own host, and returns a pod on it.
func startNode(t *testing.T, options Options, self *corev1.Node, others ...*corev1.Node) (*nettest.Node, *nettest.Host) {
	pod := newPod(t, openPods(t, t.TempDir(), self.Spec.PodCIDRs...), "here")
	n, c := nettest.NewNode(t, self), configFor(self)
	for _, other := range others {
		nettest.Must(t, n.API.Tracker().Add(other))
	}
	c.Options, c.Log = options, n.Log
	n.Go(t, func(ctx context.Context) error { Run(ctx, c, n.Cluster, n.Rules); return nil })
	return n, pod
}

// setUpPeer does once, on another host, what Run does, and returns a pod there.
func setUpPeer(t *testing.T, n *nettest.Node, h *nettest.Host, self, other *corev1.Node) *nettest.Host {
	dir := t.TempDir()
	return nettest.NewPod(t, func(path string) (addrs []netip.Addr, err error) {
		return addrs, h.Do(func() error {
			rules, err := nft.Open(n.Log)
			if err != nil {
				return err
			}
			defer rules.Close()
			links, _ := subnets()
			if err := apply(configFor(self), planFor(configFor(self), []*corev1.Node{self, other}, links), rules.Table("network", nil)); err != nil {
				return err
			}
			pods, err := OpenPods(dir)
			if err == nil && pods.SetRanges(ParseRanges(self.Spec.PodCIDRs)) == nil {
				_, err = pods.Attach("there", path, nil)
			}
			return err
		})
	})
}

func routeList() string {
	routes, _ := netlink.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{Protocol: podRoutes}, netlink.RT_FILTER_PROTOCOL)
	var list []string
	for _, r := range routes {
		list = append(list, r.Dst.String())
	}
	slices.Sort(list)
	return strings.Join(list, " ")
}

func TestNeighboursRouteDirectly(t *testing.T) {
	a, b, peer := nodeObject("a", "192.0.2.1", "10.244.0.0/24"), nodeObject("b", "192.0.2.2", "10.244.1.0/24"), nettest.NewHost(t)
	nettest.Wire(t, "lan", nil, []string{"192.0.2.1/24"}, peer, []string{"192.0.2.2/24"})
	n, pod := startNode(t, Options{}, a, b)
	setUpPeer(t, n, peer, b, a).Serve(t, "there", 80)
	pod.Expect(t, "tcp 10.244.1.2:80", "there saw 10.244.0.2")
	if link, _ := findLink(tunnelLink); link != nil {
		t.Error("there is a tunnel, which nothing needs")
	}

	lan, _ := findLink("lan")
	nettest.Must(t, netlink.LinkSetDown(lan))
	nettest.Must(t, netlink.LinkSetUp(lan))
	pod.Expect(t, "tcp 10.244.1.2:80", "there saw 10.244.0.2")

	nettest.Must(t, n.API.CoreV1().Nodes().Delete(t.Context(), "b", metav1.DeleteOptions{}))
	nettest.Eventually(t, "routes", "10.244.0.0/24", routeList)
}

func TestTunnelCrossesARouter(t *testing.T) {
	a, b := nodeObject("a", "192.0.2.1", "10.244.0.0/24", "fd00:244::/64"), nodeObject("b", "198.51.100.2", "10.244.1.0/24", "fd00:244:1::/64")
	var node *nettest.Host
	router, peer := nettest.NewHost(t), nettest.NewHost(t)
	nettest.Wire(t, "west", node, []string{"192.0.2.1/24"}, router, []string{"192.0.2.254/24"})
	nettest.Wire(t, "east", router, []string{"198.51.100.254/24"}, peer, []string{"198.51.100.2/24"})
	nettest.Must(t, router.Do(func() error { return EnableForwarding(nft.IPv4) }))
	node.Route(t, "198.51.100.0/24", "192.0.2.254")
	peer.Route(t, "192.0.2.0/24", "198.51.100.254")
	n, pod := startNode(t, Options{}, a, b)
	there := setUpPeer(t, n, peer, b, a)
	there.Serve(t, "there", 80)
	pod.Expect(t, "tcp 10.244.1.2:80", "there saw 10.244.0.2")
	pod.Expect(t, "udp [fd00:244:1::2]:80", "there saw fd00:244::2")
	node.Expect(t, "tcp 10.244.1.2:80", "there saw 10.244.0.1")
	if got := download(t, pod, there, "10.244.1.2:81", 1<<20); got != 1<<20 {
		t.Errorf("%d bytes of full-size packets came through", got)
	}

	// Only nodes may use the tunnel's port. An ordinary server takes the tunnel's place to show who gets in.
	nettest.Must(t, peer.Do(func() error { return deleteLink(tunnelLink) }))
	peer.Serve(t, "peer", tunnelPort)
	node.Expect(t, fmt.Sprint("udp 198.51.100.2:", tunnelPort), "peer saw 192.0.2.1")
	router.Expect(t, fmt.Sprint("udp 198.51.100.2:", tunnelPort), "dropped")
	pod.Expect(t, fmt.Sprint("udp 198.51.100.2:", tunnelPort), "dropped")

	n.Stop()
	nettest.Must(t, Remove())
	tables, _ := new(nftables.Conn).ListTables()
	if links, _ := net.Interfaces(); len(links) != 2 || len(tables) != 0 || routeList() != "" {
		t.Errorf("Remove left links %v, tables %v and routes %q", links, tables, routeList())
	}
}

func download(t *testing.T, client, server *nettest.Host, address string, size int) int64 {
	var ln net.Listener
	nettest.Must(t, server.Do(func() (err error) { ln, err = net.Listen("tcp", address); return err }))
	defer ln.Close()
	go func() {
		if conn, err := ln.Accept(); err == nil {
			_, _ = conn.Write(make([]byte, size))
			_ = conn.Close()
		}
	}()
	conn, err := client.Dial("tcp", address, nettest.Patience)
	nettest.Must(t, err)
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(nettest.Patience))
	n, _ := io.Copy(io.Discard, conn)
	return n
}

func TestWithdrawLeavesThePods(t *testing.T) {
	n, pod := startNode(t, Options{}, nodeObject("a", "192.0.2.1", "10.244.0.0/24"))
	nettest.Eventually(t, "routes", "10.244.0.0/24", routeList)
	n.Stop()
	nettest.Must(t, Withdraw(ServiceNetwork))
	if tables, _ := new(nftables.Conn).ListTables(); len(tables) != 0 || routeList() != "" {
		t.Errorf("tables %v and routes %q remain", tables, routeList())
	}
	pod.Serve(t, "pod", 80)
	(*nettest.Host)(nil).Expect(t, "tcp 10.244.0.2:80", "pod saw .*")
}

func TestRedialWaitsForTheServer(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	address := server.Listener.Addr().String()
	nettest.Must(t, server.Listener.Close())
	defer server.Close()
	transport := &http.Transport{DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil && server.URL == "" { // the server comes back after the first refusal
			server.Listener, _ = net.Listen("tcp", address)
			server.Start()
		}
		return conn, err
	}}
	response, err := (&http.Client{Transport: watch.Redial(slog.New(slog.DiscardHandler))(transport)}).Get("http://" + address)
	nettest.Must(t, err)
	nettest.Must(t, response.Body.Close())
}

func TestMasquerading(t *testing.T) {
	for name, c := range map[string]struct {
		options Options
		want    string
	}{
		"by default":    {Options{}, "192.0.2.1"},
		"others exempt": {Options{MasqueradeExempt: nettest.Ranges("198.51.100.0/24", "fd00::/8")}, "192.0.2.1"},
		"exempt":        {Options{MasqueradeExempt: nettest.Ranges("192.0.2.8/30")}, "10.244.0.2"},
		"off":           {Options{NoMasquerade: true}, "10.244.0.2"},
	} {
		t.Run(name, func(t *testing.T) {
			outside := nettest.NewHost(t)
			nettest.Wire(t, "lan", nil, []string{"192.0.2.1/24"}, outside, []string{"192.0.2.9/24"})
			outside.Route(t, "10.244.0.0/16", "192.0.2.1")
			outside.Serve(t, "outside", 80)
			_, pod := startNode(t, c.options, nodeObject("a", "192.0.2.1", "10.244.0.0/24"))
			nettest.Eventually(t, "routes", "10.244.0.0/24", routeList)
			pod.Expect(t, "tcp 192.0.2.9:80", "outside saw "+c.want)
		})
	}
}

func TestAPodCannotUseAnotherAddress(t *testing.T) {
	_, pod := startNode(t, Options{}, nodeObject("a", "192.0.2.1", "10.244.0.0/24"))
	nettest.Eventually(t, "routes", "10.244.0.0/24", routeList)
	addAddress(t, pod, netip.MustParseAddr("10.244.0.77"))
	ln, err := net.ListenPacket("udp4", "10.244.0.1:80")
	nettest.Must(t, err)
	defer ln.Close()
	for _, source := range []string{"10.244.0.77", "10.244.0.2"} {
		nettest.Must(t, pod.Do(func() error {
			conn, err := net.DialUDP("udp", &net.UDPAddr{IP: net.ParseIP(source)}, ln.LocalAddr().(*net.UDPAddr))
			if err != nil {
				return err
			}
			defer conn.Close()
			_, err = conn.Write([]byte("?"))
			return err
		}))
	}
	_ = ln.SetDeadline(time.Now().Add(nettest.Patience))
	if _, from, err := ln.ReadFrom(nil); err != nil || !strings.HasPrefix(from.String(), "10.244.0.2:") {
		t.Errorf("the first packet to arrive is from %v (%v), want the pod's own address", from, err)
	}
}
