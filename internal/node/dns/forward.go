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
	"k8s.io/apimachinery/pkg/util/cache"
)

const (
	upstreamTimeout = 2 * time.Second
	maxForwarding   = 1000 // each holds a socket
	maxRemembered   = 4096
	maxLifetime     = 30 // seconds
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
	recent     *cache.LRUExpireCache // of remembered, by question

	mu       sync.Mutex
	modified time.Time
	servers  []netip.AddrPort // the last one to answer comes first
}

// remembered is an answer that many replies share, so nobody may change it.
type remembered struct {
	*dns.Msg
	at time.Time
}

func newForwarder(c Config) *forwarder {
	return &forwarder{
		resolvConf: c.ResolvConf, self: c.Address, log: c.Log,
		slots: make(chan struct{}, maxForwarding), recent: cache.NewLRUExpireCache(maxRemembered),
	}
}

// forward asks the server at to, if that is valid, in place of the machine's.
func (f *forwarder) forward(query *dns.Msg, to netip.AddrPort) *dns.Msg {
	q, opt := query.Question[0], query.IsEdns0()
	signed := opt != nil && opt.Do()
	// A fresh message, so that no option of the client's reaches the machine's resolver.
	ask := new(dns.Msg).SetQuestion(dns.CanonicalName(q.Name), q.Qtype).SetEdns0(udpSize, signed)
	ask.CheckingDisabled = query.CheckingDisabled
	shared, err := f.recall(fmt.Sprint(ask.Question[0], signed, ask.CheckingDisabled), ask, to)
	if err != nil {
		f.log.Debug("cannot forward a DNS query", "name", q.Name, "error", err)
		return failure(query, dns.RcodeServerFailure)
	}
	answer := shared.Copy()
	for _, rr := range slices.Concat(answer.Answer, answer.Ns, answer.Extra) {
		rr.Header().Ttl -= min(rr.Header().Ttl, uint32(time.Since(shared.at).Seconds()))
	}
	reply := new(dns.Msg).SetRcode(query, answer.Rcode)
	reply.Answer, reply.Ns = answer.Answer, answer.Ns
	reply.Extra = slices.DeleteFunc(answer.Extra, func(rr dns.RR) bool { return rr.Header().Rrtype == dns.TypeOPT })
	return reply
}

// recall asks only what is neither remembered nor being asked already.
func (f *forwarder) recall(key string, query *dns.Msg, to netip.AddrPort) (remembered, error) {
	shared, err, _ := f.inFlight.Do(key, func() (any, error) {
		if known, ok := f.recent.Get(key); ok {
			return known, nil
		}
		answer, err := f.ask(query, to)
		fresh := remembered{answer, time.Now()}
		if err == nil && lifetime(answer) > 0 {
			f.recent.Add(key, fresh, lifetime(answer))
		}
		return fresh, err
	})
	return shared.(remembered), err
}

// lifetime is how long an answer may be reused. A "no" may be only if it comes with an SOA record, which says for how long.
func lifetime(answer *dns.Msg) time.Duration {
	records := slices.Concat(answer.Answer, answer.Ns)
	if len(records) == 0 || answer.Len() > udpSize { // large ones would take too much memory
		return 0
	}
	seconds := uint32(maxLifetime)
	for _, rr := range records {
		seconds = min(seconds, rr.Header().Ttl)
		if soa, ok := rr.(*dns.SOA); ok {
			seconds = min(seconds, soa.Minttl)
		}
	}
	return time.Duration(seconds) * time.Second
}

func (f *forwarder) ask(query *dns.Msg, to netip.AddrPort) (*dns.Msg, error) {
	select {
	case f.slots <- struct{}{}:
		defer func() { <-f.slots }()
	default:
		return nil, errors.New("too many queries are waiting for the machine's resolvers")
	}
	if to.IsValid() {
		return exchange(query, to)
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
