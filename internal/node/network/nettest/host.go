//go:build linux

// Package nettest builds small networks out of namespaces and sends real packets
// across them. Tests that use it must run under testenv.Isolate.
package nettest

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// A Host is a network namespace. The nil Host is the test's own.
type Host struct {
	ns    netns.NsHandle
	Addrs []netip.Addr // if it is a pod
}

// NewHost returns an empty namespace that lasts until Close or the test's end.
func NewHost(t testing.TB) *Host {
	t.Helper()
	h := &Host{}
	Must(t, onOwnThread(func() (err error) { h.ns, err = netns.New(); return err }))
	t.Cleanup(h.Close)
	return h
}

// Close ends the namespace, unless it still has sockets.
func (h *Host) Close() { _ = h.ns.Close() }

// Path names the namespace.
func (h *Host) Path() string { return fmt.Sprintf("/proc/self/fd/%d", h.ns) }

// Do calls f inside the host. Goroutines that f starts are outside.
func (h *Host) Do(f func() error) error {
	if h == nil {
		return f()
	}
	return onOwnThread(func() error {
		if err := netns.Set(h.ns); err != nil {
			return err
		}
		return f()
	})
}

func onOwnThread(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // and never unlocked, so the thread ends with the goroutine
		if unix.Gettid() == os.Getpid() {
			defer runtime.UnlockOSThread() // the main thread cannot end, and is what /proc/self shows
			done <- onOwnThread(f)
			return
		}
		done <- f()
	}()
	return <-done
}

// Wire joins two hosts with a link called name at both ends, and gives the ends addresses such as "192.0.2.1/24".
func Wire(t testing.TB, name string, a *Host, aAddrs []string, b *Host, bAddrs []string) {
	t.Helper()
	veth := netlink.NewVeth(netlink.LinkAttrs{Name: name})
	veth.PeerName, veth.PeerNamespace = name, netlink.NsFd(b.ns)
	Must(t, a.Do(func() error { return netlink.LinkAdd(veth) }))
	t.Cleanup(func() { _ = a.Do(func() error { return netlink.LinkDel(veth) }) })
	for h, addrs := range map[*Host][]string{a: aAddrs, b: bAddrs} {
		Must(t, h.Do(func() error {
			link, err := netlink.LinkByName(name)
			if err != nil {
				return err
			}
			errs := []error{os.WriteFile("/proc/sys/net/ipv6/conf/"+name+"/accept_dad", []byte("0"), 0)}
			for _, cidr := range addrs {
				addr, err := netlink.ParseAddr(cidr)
				errs = append(errs, err, netlink.AddrAdd(link, addr))
			}
			return errors.Join(append(errs, netlink.LinkSetUp(link), netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}))...)
		}))
	}
}

// Route sends the host's packets for cidr to a neighbour.
func (h *Host) Route(t testing.TB, cidr, via string) {
	t.Helper()
	_, to, err := net.ParseCIDR(cidr)
	Must(t, err)
	Must(t, h.Do(func() error { return netlink.RouteAdd(&netlink.Route{Dst: to, Gw: net.ParseIP(via)}) }))
}

// Serve answers each TCP connection and UDP packet at port with "<name> saw <client's address>".
func (h *Host) Serve(t testing.TB, name string, port int) {
	t.Helper()
	var tcp net.Listener
	var udp net.PacketConn
	Must(t, h.Do(func() (err error) {
		if tcp, err = net.Listen("tcp", fmt.Sprint(":", port)); err == nil {
			udp, err = net.ListenPacket("udp", fmt.Sprint(":", port))
		}
		return err
	}))
	t.Cleanup(func() { _, _ = tcp.Close(), udp.Close() })
	greet := func(client net.Addr) []byte {
		return fmt.Appendln(nil, name, "saw", netip.MustParseAddrPort(client.String()).Addr())
	}
	go func() {
		for conn, err := tcp.Accept(); err == nil; conn, err = tcp.Accept() {
			_, _ = conn.Write(greet(conn.RemoteAddr()))
			_ = conn.Close()
		}
	}()
	go func() {
		for _, client, err := udp.ReadFrom(nil); err == nil; _, client, err = udp.ReadFrom(nil) {
			_, _ = udp.WriteTo(greet(client), client)
		}
	}()
}

// Dial connects from inside the host.
func (h *Host) Dial(network, address string, patience time.Duration) (conn net.Conn, err error) {
	err = h.Do(func() error { conn, err = net.DialTimeout(network, address, patience); return err })
	return conn, err
}

// Ask makes one request of a Serve. It returns the answer, "refused", "dropped" or another error's text.
func (h *Host) Ask(network, address string, patience time.Duration) string {
	conn, err := h.Dial(network, address, patience)
	if err != nil {
		return outcome(err)
	}
	defer conn.Close()
	return Exchange(conn, patience)
}

// Exchange is Ask on a connection that is open already.
func Exchange(conn net.Conn, patience time.Duration) string {
	_ = conn.SetDeadline(time.Now().Add(patience))
	if conn.LocalAddr().Network() == "udp" {
		if _, err := conn.Write([]byte("?")); err != nil {
			return outcome(err)
		}
	}
	line, _, err := bufio.NewReader(conn).ReadLine()
	if err != nil {
		return outcome(err)
	}
	return string(line)
}

func outcome(err error) string {
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return "refused"
	case os.IsTimeout(err):
		return "dropped"
	}
	return err.Error()
}
