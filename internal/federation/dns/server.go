package dns

import (
	"context"
	"errors"
	"net"
	"net/netip"

	"github.com/miekg/dns"
	"golang.org/x/net/netutil"
	"golang.org/x/sync/errgroup"
)

// udpSize is the largest message that crosses any network unfragmented.
const udpSize = 1232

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
