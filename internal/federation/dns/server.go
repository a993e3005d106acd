package dns

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/miekg/dns"
	"golang.org/x/net/netutil"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/validation"
)

// The defaults of a Config.
const (
	DefaultName = "federation"
	DefaultPort = 1053 // 53 needs root, and is often taken
)

// udpSize is the largest message that crosses any network unfragmented.
const udpSize = 1232

// Config describes the hub's DNS server.
type Config struct {
	// Zone is the domain that it answers for. With none, there is no server.
	Zone string
	// Name is the federation's, in Services' names.
	Name string
	// Listen is where it takes queries, over UDP and TCP.
	Listen netip.AddrPort
	// Advertise is where members reach it. With none, they ask their usual resolvers, to which the zone must be delegated.
	Advertise netip.AddrPort
}

// Validate names the flag that is wrong, if any.
func (c Config) Validate() error {
	if faults := validation.IsDNS1123Subdomain(c.domain()); len(faults) > 0 {
		return fmt.Errorf("--federation-dns-zone %q is not a domain such as example.com: %s", c.Zone, faults[0])
	}
	if len(validation.IsDNS1123Label(c.Name))+len(validation.IsDNS1123Label(signpostPrefix+c.Name)) > 0 {
		return fmt.Errorf("--federation-name %q must be one lower-case DNS label of at most 52 characters", c.Name)
	}
	return nil
}

func (c Config) domain() string { return strings.ToLower(strings.TrimSuffix(c.Zone, ".")) }

// serve answers queries until ctx ends.
func serve(ctx context.Context, at netip.AddrPort, z zone, listening func()) error {
	udp, err := net.ListenPacket("udp", at.String())
	if err != nil {
		return err
	}
	tcp, err := net.Listen("tcp", at.String())
	if err != nil {
		return errors.Join(err, udp.Close())
	}
	listening()
	g, ctx := errgroup.WithContext(ctx)
	for _, server := range []*dns.Server{{PacketConn: udp, UDPSize: udpSize}, {Listener: netutil.LimitListener(tcp, 1000)}} {
		server.Handler = z
		server.NotifyStartedFunc = func() { context.AfterFunc(ctx, func() { _ = server.Shutdown() }) }
		g.Go(server.ActivateAndServe)
	}
	return g.Wait()
}

// ServeDNS cuts the reply down to what the client can take. One that misses something comes back over TCP.
func (z zone) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	reply, size, opt := new(dns.Msg), dns.MinMsgSize, query.IsEdns0()
	switch {
	case query.Opcode != dns.OpcodeQuery:
		reply.SetRcode(query, dns.RcodeNotImplemented)
	case len(query.Question) != 1:
		reply.SetRcode(query, dns.RcodeFormatError)
	case opt != nil && opt.Version() != 0:
		reply.SetRcode(query, dns.RcodeBadVers)
	default:
		reply = z.answer(query)
	}
	if opt != nil {
		size = int(min(opt.UDPSize(), udpSize))
		reply.SetEdns0(udpSize, false)
	}
	if w.LocalAddr().Network() == "tcp" {
		size = dns.MaxMsgSize
	}
	reply.Truncate(size)
	_ = w.WriteMsg(reply) // a client that has gone needs no answer
}
