package join

import (
	"context"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"time"

	"k8s.io/client-go/rest"

	"proa.dev/proa/internal/pki"
)

// A server that is cut off says nothing, and nor do its watches, so a node that has a choice asks. It has moved within
// probeInterval and probeTimeout, which is far less than the time that it may go unheard.
const (
	probeInterval = 5 * time.Second
	probeTimeout  = 3 * time.Second
	probePause    = 250 * time.Millisecond
	dialTimeout   = 5 * time.Second
)

// Failover returns a copy of config whose requests go to whichever server the node uses at the time.
func (s *Servers) Failover(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	pki.SetDial(config, s.dialer.DialContext)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return redirector{s, next} })
	return config
}

// Direct returns a copy of config, which may be a result of [Servers.Failover], for one server and no other.
func Direct(config *rest.Config, server string) *rest.Config {
	config = rest.CopyConfig(config)
	config.Host, config.Dial, config.WrapTransport = "https://"+server, nil, nil
	return config
}

type redirector struct {
	servers *Servers
	next    http.RoundTripper
}

func (r redirector) RoundTrip(request *http.Request) (*http.Response, error) {
	server, _ := r.servers.choices()
	if request.URL.Host != server {
		request = request.Clone(request.Context())
		request.Host, request.URL.Host = server, server
	}
	response, err := r.next.RoundTrip(request)
	if err != nil || response.StatusCode == http.StatusServiceUnavailable {
		select {
		case r.servers.doubt <- struct{}{}:
		default:
		}
	}
	return response, err
}

func (r redirector) WrappedRoundTripper() http.RoundTripper { return r.next }

func (s *Servers) choices() (current string, others []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current, slices.DeleteFunc(union([]string{s.given}, s.known), func(server string) bool { return server == s.current })
}

// Dial connects to the server in use, or else to another. The connection ends when that server is given up.
func (s *Servers) Dial(ctx context.Context) (net.Conn, error) {
	soon, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	server, _ := s.choices()
	if conn, err := s.dialer.DialContext(soon, "tcp", server); err == nil {
		return conn, nil
	}
	s.Choose(ctx)
	server, _ = s.choices()
	return s.dialer.DialContext(ctx, "tcp", server)
}

// Monitor is [Servers.Run] for a list that does not change.
func (s *Servers) Monitor(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.doubt:
		case <-time.After(probeInterval):
		}
		s.Choose(ctx)
		select {
		case <-ctx.Done():
		case <-time.After(probePause):
		}
	}
}

// Choose moves to another server if the present one is not ready and that one is.
func (s *Servers) Choose(ctx context.Context) {
	current, others := s.choices()
	if len(others) == 0 || s.isReady(ctx, current) {
		return
	}
	next := s.firstReady(ctx, others)
	if next == "" {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == current {
		s.log.Warn("the server is not ready, so another is used", "from", current, "to", next)
		s.current = next
		s.dialer.CloseAll() // ends the watches, which would wait for the old server
	}
}

// firstReady asks all at once, after random delays, so that a failed server's nodes spread over the rest.
func (s *Servers) firstReady(ctx context.Context, servers []string) string {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers := make(chan string, len(servers))
	for _, server := range servers {
		time.AfterFunc(rand.N(probePause), func() {
			if !s.isReady(ctx, server) {
				server = ""
			}
			answers <- server
		})
	}
	for range servers {
		if server := <-answers; server != "" {
			return server
		}
	}
	return ""
}

func (s *Servers) isReady(ctx context.Context, server string) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+server+"/readyz", nil)
	if err != nil {
		return false
	}
	response, err := s.probes.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body)
	// A server that wants credentials even for this is at least there.
	return response.StatusCode < http.StatusInternalServerError
}
