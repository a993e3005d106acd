//go:build linux

package network

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"

	"proa.dev/proa/internal/node/network/nettest"
	"proa.dev/proa/internal/node/network/nft"
	"proa.dev/proa/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Isolate(m) }

func openPods(t *testing.T, dir string, ranges ...string) *Pods {
	t.Helper()
	p, err := OpenPods(dir)
	nettest.Must(t, err)
	t.Cleanup(func() { _ = p.Close(); nettest.Must(t, Remove()) })
	nettest.Must(t, p.SetRanges(nettest.Ranges(ranges...)))
	return p
}

func newPod(t *testing.T, p *Pods, id string, ports ...HostPort) *nettest.Host {
	t.Helper()
	return nettest.NewPod(t, func(path string) ([]netip.Addr, error) { return p.Attach(id, path, ports) })
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one that says %q", err, text)
	}
}

func TestPodsReachEachOtherWithTheirFirstPacket(t *testing.T) {
	p := openPods(t, t.TempDir(), "10.244.0.0/24", "fd00:244::/64")
	nettest.Must(t, EnableForwarding(nft.IPv4))
	nettest.Must(t, EnableForwarding(nft.IPv6))
	server := newPod(t, p, "server")
	server.Serve(t, "server", 80)
	client := newPod(t, p, "client")
	for _, c := range []struct {
		from     *nettest.Host
		to, want string
	}{
		{client, "10.244.0.2:80", "server saw 10.244.0.3"},
		{client, "[fd00:244::2]:80", "server saw fd00:244::3"},
		{nil, "10.244.0.2:80", "server saw 10.244.0.1"},
		{server, "127.0.0.1:80", "server saw 127.0.0.1"},
	} {
		if got := c.from.Ask("udp", c.to, nettest.Patience); got != c.want {
			t.Errorf("%s: got %q, want %q", c.to, got, c.want)
		}
	}
}

func TestAddressesSurviveARestartAndNeverLeak(t *testing.T) {
	dir, small := t.TempDir(), "10.244.0.0/29" // room for five pods
	p := openPods(t, dir, small)
	_, err := p.Attach("broken", "/nowhere", nil)
	wantError(t, err, "/nowhere")
	hosts, holders := map[string]*nettest.Host{}, sync.Map{}
	var wg sync.WaitGroup
	for _, id := range []string{"a", "b", "c", "d", "e"} {
		h := nettest.NewHost(t)
		hosts[id] = h
		wg.Go(func() {
			var err error
			if h.Addrs, err = p.Attach(id, h.Path(), nil); err != nil {
				t.Error(err)
			} else if other, taken := holders.LoadOrStore(h.Addrs[0], id); taken {
				t.Errorf("%s and %s both have %v", id, other, h.Addrs)
			}
		})
	}
	wg.Wait()

	p = openPods(t, dir, small)
	_, err = p.Attach("f", nettest.NewHost(t).Path(), nil)
	wantError(t, err, "no free address in this node's pod range "+small)
	nettest.Must(t, p.Detach("b"))
	nettest.Must(t, p.Detach("b"))
	if got, want := newPod(t, p, "f").Addrs[0], hosts["b"].Addrs[0]; got != want {
		t.Errorf("got %v, want the detached pod's %v", got, want)
	}
	hosts["c"].Close() // without a Detach
	g := nettest.NewHost(t)
	nettest.Eventually(t, "a vanished pod's address", `\[`+hosts["c"].Addrs[0].String()+`\] <nil>`, func() string { return fmt.Sprint(p.Attach("g", g.Path(), nil)) })

	for _, id := range []string{"a", "d", "e", "f", "g"} {
		nettest.Must(t, p.Detach(id))
	}
	files, _ := os.ReadDir(dir)
	if links, _ := net.Interfaces(); len(files) != 0 || len(links) != 1 {
		t.Errorf("left behind: %v and %v", files, links)
	}
}

func TestBadRangesAreRefused(t *testing.T) {
	p := openPods(t, t.TempDir())
	_, err := p.Attach("a", nettest.NewHost(t).Path(), nil)
	wantError(t, err, "no pod range yet")
	wantError(t, p.SetRanges(nettest.Ranges("10.0.0.0/31")), "at least four addresses")
	wantError(t, p.SetRanges(nettest.Ranges("10.0.0.0/24", "10.0.1.0/24")), "one range per address family")
}

func TestHostPorts(t *testing.T) {
	var node *nettest.Host
	outside, dir := nettest.NewHost(t), t.TempDir()
	nettest.Wire(t, "lan", node, []string{"192.0.2.1/24", "2001:db8::1/64"}, outside, []string{"192.0.2.9/24", "2001:db8::9/64"})
	nettest.Must(t, EnableForwarding(nft.IPv4))
	nettest.Must(t, EnableForwarding(nft.IPv6))
	p := openPods(t, dir, "10.244.0.0/24", "fd00:244::/64")
	web := newPod(t, p, "web", HostPort{HostPort: 8080, ContainerPort: 80}, HostPort{Protocol: "UDP", HostPort: 8080, ContainerPort: 80})
	web.Serve(t, "web", 80)
	newPod(t, p, "private", HostPort{HostIP: netip.MustParseAddr("127.0.0.1"), HostPort: 9090, ContainerPort: 80}).Serve(t, "private", 80)

	outside.Expect(t, "tcp 192.0.2.1:8080", "web saw 192.0.2.9")
	outside.Expect(t, "tcp [2001:db8::1]:8080", "web saw 2001:db8::9")
	web.Expect(t, "tcp 192.0.2.1:8080", "web saw 10.244.0.1")
	node.Expect(t, "tcp 127.0.0.1:9090", "private saw 10.244.0.1")
	outside.Expect(t, "tcp 192.0.2.1:9090", "refused")
	_, err := p.Attach("rival", nettest.NewHost(t).Path(), []HostPort{{HostPort: 9090, ContainerPort: 1}})
	wantError(t, err, "host port 9090/tcp is held by pod private")
	_, err = p.Attach("odd", nettest.NewHost(t).Path(), []HostPort{{Protocol: "ICMP", HostPort: 1, ContainerPort: 1}})
	wantError(t, err, "want TCP, UDP or SCTP")

	// After a restart the rules are still guarded, and a UDP flow follows its port to the next pod.
	nettest.Must(t, p.Close())
	p = openPods(t, dir, "10.244.0.0/24")
	var other nftables.Conn
	other.FlushRuleset()
	nettest.Must(t, other.Flush())
	outside.Expect(t, "tcp 192.0.2.1:8080", "web saw 192.0.2.9")
	flow, err := outside.Dial("udp", "192.0.2.1:8080", nettest.Patience)
	nettest.Must(t, err)
	defer flow.Close()
	ask := func() string { return nettest.Exchange(flow, nettest.Patience/100) }
	nettest.Eventually(t, "UDP flow", "web saw .*", ask)
	nettest.Must(t, p.Detach("web"))
	outside.Expect(t, "tcp 192.0.2.1:8080", "refused")
	newPod(t, p, "next", HostPort{Protocol: "UDP", HostPort: 8080, ContainerPort: 80}).Serve(t, "next", 80)
	nettest.Eventually(t, "UDP flow", "next saw .*", ask)
}

func BenchmarkAttach(b *testing.B) {
	p, err := OpenPods(b.TempDir())
	nettest.Must(b, err)
	b.Cleanup(func() { nettest.Must(b, Remove()) })
	nettest.Must(b, p.SetRanges(nettest.Ranges("10.244.0.0/16")))
	for i := 0; b.Loop(); i++ {
		_, err := p.Attach(fmt.Sprint(i), nettest.NewHost(b).Path(), nil)
		nettest.Must(b, err)
	}
}

// addAddress gives a pod an address that it was not given.
func addAddress(t *testing.T, pod *nettest.Host, a netip.Addr) {
	nettest.Must(t, pod.Do(func() error {
		return netlink.AddrAdd(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}, hostAddr(a))
	}))
}

// The kernel finishes adding an IPv6 address in the background, and is slowest to when many pods come at once.
func TestIPv6WorksAsSoonAsAttachReturns(t *testing.T) {
	p := openPods(t, t.TempDir(), "fd00:244::/64")
	(*nettest.Host)(nil).Serve(t, "node", 80)
	var wg sync.WaitGroup
	for i := range 20 {
		h := nettest.NewHost(t)
		wg.Go(func() {
			_, err := p.Attach(fmt.Sprint(i), h.Path(), nil)
			if got := h.Ask("udp", "[fd00:244::1]:80", nettest.Patience/4); err != nil || !strings.HasPrefix(got, "node saw") {
				t.Errorf("pod %d: got %q (%v)", i, got, err)
			}
		})
	}
	wg.Wait()
}
