//go:build linux

package dns

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/net/netutil"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	"k8s.io/client-go/tools/cache"

	"proa.dev/proa/internal/node/network"
	"proa.dev/proa/internal/node/network/nft"
	"proa.dev/proa/internal/node/network/watch"
	"proa.dev/proa/internal/node/wake"
)

// listenPort is where a rule sends port 53. Holding 53 itself would clash with any resolver on the machine that listens on all addresses.
const listenPort = 10353

// Config describes the server on one node.
type Config struct {
	Address    netip.Addr // the cluster's DNS address, which every node answers at for its own pods
	Domain     string     // such as cluster.local
	ResolvConf string     // the file that names the machine's resolvers
	StateFile  string     // keeps the names from one run to the next, if set
	NodeName   string
	NodeIP     netip.Addr
	PodRanges  []netip.Prefix
	Log        *slog.Logger
}

// Run serves until ctx ends.
func Run(ctx context.Context, c Config, cluster *watch.Cluster, rules *nft.Conn) error {
	if _, ok := dns.IsDomainName(c.Domain); !ok || c.Domain == "." || !c.Address.IsGlobalUnicast() {
		return fmt.Errorf("start DNS for %q at %v: want a domain such as cluster.local and an address such as 10.96.0.10", c.Domain, c.Address)
	}
	handler := newHandler(ctx, c, cluster)
	udp, tcp, err := listen(ctx, netip.AddrPortFrom(c.Address, listenPort))
	if err != nil {
		return fmt.Errorf("start DNS: %w; stop the program that holds the port, or pass --disable dns", err)
	}
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { keepSaved(ctx, c, cluster); return nil })
	for _, server := range []*dns.Server{{PacketConn: udp, UDPSize: udpSize}, {Listener: netutil.LimitListener(tcp, 1000)}} {
		server.Handler = handler
		server.NotifyStartedFunc = func() { context.AfterFunc(ctx, func() { _ = server.Shutdown() }) }
		g.Go(server.ActivateAndServe)
	}
	loop := wake.New()
	table := rules.Table(network.ServiceDNS, loop.Send)
	table.Put(nft.FamilyOf(c.Address), "all", redirect(c.Address))
	go network.OnRouteLoss(ctx, loop.Send)
	loop.Run(ctx, c.Log, func() error {
		return errors.Join(network.ClaimAddress(c.Address), table.Commit(), nft.ForgetFlows(nft.FamilyOf(c.Address), func(f nft.Flow) bool {
			return f.Asked == netip.AddrPortFrom(c.Address, 53) && f.Reached.Port() != listenPort
		}))
	})
	return g.Wait()
}

// redirect runs ahead of any proxy's rules, for which the address is just one more in the Service range.
func redirect(a netip.Addr) nft.Content {
	var rules []nft.Rule
	for _, protocol := range []nft.Protocol{nft.UDP, nft.TCP} {
		rules = append(rules, nft.All(
			nft.FamilyOf(a).Destination().Is(nft.Addr(a)), nft.Transport().Is(protocol.Data()), nft.DestinationPort().Is(nft.Port(53)),
			nft.SendTo(netip.AddrPortFrom(a, listenPort))))
	}
	return nft.Content{Chains: []nft.Chain{
		{Name: "arriving", Hook: nft.Prerouting.NAT(nft.DestinationNAT - 20), Rules: rules},
		{Name: "sent", Hook: nft.Output.NAT(nft.DestinationNAT - 20), Rules: rules},
	}}
}

func listen(ctx context.Context, at netip.AddrPort) (net.PacketConn, net.Listener, error) {
	config := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) (err error) {
		// The address is on no link.
		controlErr := socket.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_FREEBIND, 1) })
		return errors.Join(controlErr, err)
	}}
	udp, err := config.ListenPacket(ctx, "udp", at.String())
	if err != nil {
		return nil, nil, err
	}
	tcp, err := config.Listen(ctx, "tcp", at.String())
	if err != nil {
		return nil, nil, errors.Join(err, udp.Close())
	}
	return udp, tcp, nil
}

func newHandler(ctx context.Context, c Config, cluster *watch.Cluster) dns.HandlerFunc {
	r := resolver{
		zone:      zone{dns.CanonicalName(c.Domain), c.Address, newDirectory(cluster, c.NodeName)},
		podRanges: c.PodRanges, forward: newForwarder(c).forward,
		loaded: func() bool { return await(ctx, cluster.Services().Loaded()) && await(ctx, cluster.Slices().Loaded()) },
	}
	current := untilLoaded(ctx, r, load(c.StateFile), cluster)
	nodes := cluster.Nodes()
	isOurs := func(client netip.Addr) bool {
		if client.IsLoopback() || client == c.NodeIP || network.Within(c.PodRanges, client) {
			return true
		}
		node := nodes.Get(c.NodeName)
		return node != nil && network.Within(network.ParseRanges(node.Spec.PodCIDRs), client)
	}
	return func(w dns.ResponseWriter, query *dns.Msg) {
		client, _ := netip.ParseAddrPort(w.RemoteAddr().String())
		switch opt := query.IsEdns0(); {
		case !isOurs(client.Addr().Unmap()):
			send(w, query, failure(query, dns.RcodeRefused))
		case query.Opcode != dns.OpcodeQuery:
			send(w, query, failure(query, dns.RcodeNotImplemented))
		case len(query.Question) != 1:
			send(w, query, failure(query, dns.RcodeFormatError))
		case opt != nil && opt.Version() != 0:
			send(w, query, failure(query, dns.RcodeBadVers))
		default:
			send(w, query, current().resolve(query, 0))
		}
	}
}

// await gives a node that is starting a moment to load what it needs.
func await(ctx context.Context, loaded cache.DoneChecker) bool {
	if cache.IsDone(loaded) {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	return cache.WaitFor(ctx, "", loaded)
}

// send cuts reply down to what the client can take. A client that misses something comes back over TCP.
func send(w dns.ResponseWriter, query, reply *dns.Msg) {
	size := dns.MinMsgSize
	if opt := query.IsEdns0(); opt != nil {
		size = int(min(opt.UDPSize(), udpSize))
		reply.SetEdns0(udpSize, opt.Do())
	}
	if w.LocalAddr().Network() == "tcp" {
		size = dns.MaxMsgSize
	}
	reply.RecursionAvailable = true
	reply.Truncate(size)
	_ = w.WriteMsg(reply) // a client that has gone needs no answer
}
