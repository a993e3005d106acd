//go:build linux

package dns

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sync/singleflight"
)

const (
	upstreamTimeout = 2 * time.Second
	maxForwarding   = 1000 // each holds a socket
	// udpSize is the largest message that crosses any network unfragmented.
	udpSize = 1232
)

// A forwarder asks the machine's resolvers.
//
// It runs in the machine's network, so a resolver on loopback is the real one
// and not itself. Should that resolver pass a question back to us, the question
// joins the one in flight, and both time out: there is no loop.
type forwarder struct {
	resolvConf string
	self       netip.Addr
	log        *slog.Logger
	inFlight   singleflight.Group
	slots      chan struct{}

	mu       sync.Mutex
	modified time.Time
	servers  []netip.AddrPort // the last one to answer comes first
}

func (f *forwarder) forward(query *dns.Msg) *dns.Msg {
	q, opt := query.Question[0], query.IsEdns0()
	signed := opt != nil && opt.Do()
	// A fresh message, so that no option of the client's reaches the machine's resolver.
	ask := new(dns.Msg).SetQuestion(dns.CanonicalName(q.Name), q.Qtype).SetEdns0(udpSize, signed)
	ask.CheckingDisabled = query.CheckingDisabled
	shared, err, _ := f.inFlight.Do(fmt.Sprint(ask.Question[0], signed, ask.CheckingDisabled), func() (any, error) { return f.ask(ask) })
	if err != nil {
		f.log.Debug("cannot forward a DNS query", "name", q.Name, "error", err)
		return failure(query, dns.RcodeServerFailure)
	}
	answer := shared.(*dns.Msg).Copy()
	reply := new(dns.Msg).SetRcode(query, answer.Rcode)
	reply.Answer, reply.Ns = answer.Answer, answer.Ns
	reply.Extra = slices.DeleteFunc(answer.Extra, func(rr dns.RR) bool { return rr.Header().Rrtype == dns.TypeOPT })
	return reply
}

func (f *forwarder) ask(query *dns.Msg) (*dns.Msg, error) {
	select {
	case f.slots <- struct{}{}:
		defer func() { <-f.slots }()
	default:
		return nil, errors.New("too many queries are waiting for the machine's resolvers")
	}
	err := fmt.Errorf("%s names no other resolver", f.resolvConf)
	for _, server := range f.upstreams() {
		var reply *dns.Msg
		if reply, err = exchange(query, server); err == nil {
			f.prefer(server)
			return reply, nil
		}
	}
	return nil, err
}

func exchange(query *dns.Msg, server netip.AddrPort) (*dns.Msg, error) {
	reply, _, err := (&dns.Client{Timeout: upstreamTimeout}).Exchange(query, server.String())
	if reply != nil && reply.Truncated {
		reply, _, err = (&dns.Client{Net: "tcp", Timeout: upstreamTimeout}).Exchange(query, server.String())
	}
	if err == nil && reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError {
		err = fmt.Errorf("%s answered %s", server, dns.RcodeToString[reply.Rcode])
	}
	return reply, err
}

// upstreams reads the file again whenever it has changed, as it does when a laptop changes networks.
func (f *forwarder) upstreams() []netip.AddrPort {
	f.mu.Lock()
	defer f.mu.Unlock()
	info, err := os.Stat(f.resolvConf)
	if err != nil || info.ModTime().Equal(f.modified) {
		return f.servers
	}
	config, err := dns.ClientConfigFromFile(f.resolvConf)
	if err != nil {
		return f.servers
	}
	f.modified, f.servers = info.ModTime(), nil
	for _, server := range config.Servers {
		if a, err := netip.ParseAddr(server); err == nil && a != f.self {
			f.servers = append(f.servers, netip.AddrPortFrom(a, 53))
		}
	}
	return f.servers
}

// prefer spares later queries the wait for a resolver that is down.
func (f *forwarder) prefer(server netip.AddrPort) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if i := slices.Index(f.servers, server); i > 0 {
		f.servers = slices.Concat(f.servers[i:], f.servers[:i])
	}
}
