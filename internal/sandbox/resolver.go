//go:build linux

package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
	"github.com/miekg/dns"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

const (
	resolverFile    = "resolv.conf"
	machineResolver = "/etc/resolv.conf"
	// machineNetworkFD is the machine's network namespace, in process 1 of a control plane that relays.
	machineNetworkFD = 4
	maxRelaying      = 256 // each holds a socket
)

// chooseResolvers writes the hosts' resolv.conf, from the machine's. The control plane stands in for a name server
// that no route leads to: one on the machine's loopback, as systemd-resolved's and Docker's are, or on IPv6.
func (s *Sandbox) chooseResolvers() error {
	var lines []string
	s.Relayed = nil
	if config, err := dns.ClientConfigFromFile(machineResolver); err == nil && !s.Isolated {
		for _, server := range config.Servers {
			ip, err := netip.ParseAddr(server)
			if err != nil {
				continue
			}
			if !ip.Is4() || ip.IsLoopback() {
				s.Relayed, ip = append(s.Relayed, ip), s.control().IP
			}
			if line := "nameserver " + ip.String() + "\n"; !slices.Contains(lines, line) {
				lines = append(lines, line)
			}
		}
	}
	return os.WriteFile(s.path(resolverFile), []byte(strings.Join(lines, "")), 0o644)
}

// mountResolverConfig covers the machine's resolv.conf, from inside a host.
func (s *Sandbox) mountResolverConfig() error {
	target, err := securejoin.SecureJoin("/", machineResolver)
	if err != nil {
		return err
	}
	if strings.HasPrefix(target, "/run/") { // a link into what is now the host's own, empty /run
		if err := errors.Join(os.MkdirAll(filepath.Dir(target), 0o755), os.WriteFile(target, nil, 0o644)); err != nil {
			return err
		}
	}
	if err := unix.Mount(s.path(resolverFile), target, "", unix.MS_BIND, ""); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("mount %s: %w", target, err)
	}
	return nil
}

// relays reports whether the host of that name passes DNS queries to the machine. No pod runs on it, so none can get
// at the namespace that it holds.
func (s *Sandbox) relays(host string) bool { return len(s.Relayed) > 0 && host == s.control().Name }

// startRelay starts to relay, from inside a host, if that is this host's job.
func (s *Sandbox) startRelay() error {
	host, err := os.Hostname()
	if err = errors.Join(err, s.load()); err != nil || !s.relays(host) {
		return err
	}
	unix.CloseOnExec(machineNetworkFD)
	address := netip.AddrPortFrom(s.control().IP, 53).String()
	udp, udpErr := net.ListenPacket("udp", address)
	tcp, tcpErr := net.Listen("tcp", address)
	if err := errors.Join(udpErr, tcpErr); err != nil {
		return fmt.Errorf("relay DNS to the machine: %w", err)
	}
	r := relay{servers: s.Relayed, slots: make(chan struct{}, maxRelaying)}
	for _, server := range []*dns.Server{{PacketConn: udp, Handler: r}, {Listener: tcp, Handler: r}} {
		go func() { fmt.Fprintln(os.Stderr, "init: the DNS relay ended:", server.ActivateAndServe()) }()
	}
	return nil
}

// A relay asks name servers from the machine's network.
type relay struct {
	servers []netip.Addr
	slots   chan struct{}
}

func (r relay) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	reply := new(dns.Msg).SetRcode(query, dns.RcodeServerFailure)
	select {
	case r.slots <- struct{}{}:
		for _, server := range r.servers {
			if answer, err := askFromMachine(w.LocalAddr().Network(), server, query); err == nil {
				reply = answer
				break
			}
		}
		<-r.slots
	default:
	}
	reply.Compress = true // or one that just fitted would no longer
	_ = w.WriteMsg(reply)
}

func askFromMachine(network string, server netip.Addr, query *dns.Msg) (*dns.Msg, error) {
	client := dns.Client{Net: network}
	var conn *dns.Conn
	err := within(netns.NsHandle(machineNetworkFD), func() (err error) {
		conn, err = client.Dial(netip.AddrPortFrom(server, 53).String())
		return err
	})
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	reply, _, err := client.ExchangeWithConn(query, conn)
	return reply, err
}
