package pki

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/netip"
	"sync"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
)

// Due reports whether a certificate should be replaced: three quarters of its life have passed, or the clock has gone
// back to before it.
func Due(leaf *x509.Certificate, now time.Time) bool {
	return now.Before(leaf.NotBefore) || now.After(leaf.NotAfter.Add(-leaf.NotAfter.Sub(leaf.NotBefore)/4))
}

// Renewing is a certificate that lives in memory, and is issued again when it is asked for and [Due]. No timer is
// involved, so it is right at once after the clock jumps or the machine sleeps.
type Renewing struct {
	authority *Authority
	issue     func() (Pair, error)

	mu      sync.Mutex
	current *tls.Certificate
}

// RenewingClient is [Authority.IssueClient] for as long as the process runs.
func (a *Authority) RenewingClient(user string, groups ...string) *Renewing {
	return &Renewing{authority: a, issue: func() (Pair, error) { return a.IssueClient(user, groups...) }}
}

// RenewingServer is [Authority.IssueServing] for as long as the process runs. The authority follows in the chain, where
// a joining node finds it by its token's pin.
func (a *Authority) RenewingServer(name string, dnsNames []string, ips []netip.Addr) *Renewing {
	return &Renewing{authority: a, issue: func() (Pair, error) {
		pair, err := a.IssueServing(name, dnsNames, ips)
		pair.CertPEM = append(pair.CertPEM, a.PEM()...)
		return pair, err
	}}
}

// Get returns the same pointer until the certificate is renewed.
func (r *Renewing) Get() (*tls.Certificate, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.current == nil || Due(r.current.Leaf, r.authority.now()) {
		pair, err := r.issue()
		if err != nil {
			return nil, err
		}
		fresh, err := pair.TLS()
		if err != nil {
			return nil, err
		}
		r.current = &fresh
	}
	return r.current, nil
}

// GetCertificate is for the field of that name in tls.Config.
func (r *Renewing) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) { return r.Get() }

// GetClientCertificate is for the field of that name in tls.Config.
func (r *Renewing) GetClientCertificate(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
	return r.Get()
}

// LastingConfig is [Bundle.RESTConfig] for a client that runs as long as the process.
func (b *Bundle) LastingConfig(serverURL, user string, groups ...string) *rest.Config {
	return &rest.Config{Host: serverURL, Transport: &renewingTransport{identity: b.CA.RenewingClient(user, groups...)}}
}

// SetDial sets how config opens connections. A [Bundle.LastingConfig] would ignore the field alone.
func SetDial(config *rest.Config, dial utilnet.DialFunc) {
	config.Dial = dial
	if lasting, ok := config.Transport.(*renewingTransport); ok {
		config.Transport = &renewingTransport{identity: lasting.identity, dial: dial}
	}
}

// A renewingTransport has connections of their own for each certificate, since a connection keeps the one that it
// began with. Watches on the old ones run to their end.
type renewingTransport struct {
	identity *Renewing
	dial     utilnet.DialFunc

	mu        sync.Mutex
	shown     *tls.Certificate
	transport *http.Transport
}

func (t *renewingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	certificate, err := t.identity.Get()
	if err != nil {
		if r.Body != nil {
			_ = r.Body.Close()
		}
		return nil, err
	}
	t.mu.Lock()
	if t.shown != certificate {
		t.shown, t.transport = certificate, utilnet.SetTransportDefaults(&http.Transport{
			TLSClientConfig: &tls.Config{RootCAs: t.identity.authority.Pool(), Certificates: []tls.Certificate{*certificate}, MinVersion: tls.VersionTLS12},
			DialContext:     t.dial, DisableCompression: true, // the server is on this machine
		})
	}
	transport := t.transport
	t.mu.Unlock()
	return transport.RoundTrip(r)
}
