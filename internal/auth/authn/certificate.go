package authn

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/request/headerrequest"
	x509request "k8s.io/apiserver/pkg/authentication/request/x509"
	"k8s.io/client-go/util/cert"

	"proa.dev/proa/internal/pki"
	"proa.dev/proa/internal/store"
	"proa.dev/proa/internal/textfile"
)

// certificates knows clients by the certificates that they present. One names a user, or a front
// proxy, which names its users in headers.
type certificates struct {
	users, proxies trust
	proxy          FrontProxy
	headers        authenticator.Request
	store          *store.Store // has the nodes' claims
}

func newCertificates(config Config, bundle *pki.Bundle, s *store.Store) (c *certificates, err error) {
	c = &certificates{proxy: config.FrontProxy.withOwn(), store: s}
	if c.users, err = newTrust(bundle.CA, config.ClientCAFile); err != nil {
		return nil, fmt.Errorf("--client-ca-file %s: %w", config.ClientCAFile, err)
	}
	if c.proxies, err = newTrust(bundle.FrontProxyCA, c.proxy.CAFile); err != nil {
		return nil, fmt.Errorf("--requestheader-client-ca-file %s: %w", c.proxy.CAFile, err)
	}
	if slices.ContainsFunc(c.users.roots, func(root *x509.Certificate) bool { return slices.ContainsFunc(c.proxies.roots, root.Equal) }) {
		return nil, errors.New("--requestheader-client-ca-file: an authority certifies both users and proxies, so a user could pose as anyone; give proxies their own")
	}
	if c.headers, err = headerrequest.New(c.proxy.UserHeaders, c.proxy.UIDHeaders, c.proxy.GroupHeaders, c.proxy.Extras); err != nil {
		return nil, fmt.Errorf("the --requestheader flags: %w", err)
	}
	return c, nil
}

// A peer is what a connection's client certificate proves.
type peer struct {
	user     *authenticator.Response
	standing *standing // nil unless it is a node's
	isProxy  bool
	err      error
	until    time.Time // when to look again
}

type peerKey struct{}

// ConnContext gives a connection a place to remember its certificate. Verifying a chain costs more
// than most requests do, and a connection's certificate never changes.
func ConnContext(ctx context.Context) context.Context {
	return context.WithValue(ctx, peerKey{}, new(atomic.Pointer[peer]))
}

func (c *certificates) AuthenticateRequest(r *http.Request) (*authenticator.Response, bool, error) {
	if r.TLS == nil || len(r.TLS.PeerCertificates) == 0 {
		return nil, false, nil
	}
	p := c.peerOf(r)
	if p.standing != nil {
		if err := c.check(p.standing, r); err != nil {
			return nil, false, err
		}
	}
	if !p.isProxy {
		return p.user, p.user != nil, p.err
	}
	response, named, err := c.headers.AuthenticateRequest(r)
	if !named {
		return nil, false, err
	}
	return authenticated(response), true, nil
}

func (c *certificates) peerOf(r *http.Request) *peer {
	known, _ := r.Context().Value(peerKey{}).(*atomic.Pointer[peer])
	if known == nil {
		return c.verify(r.TLS.PeerCertificates)
	}
	p := known.Load()
	if p == nil || !time.Now().Before(p.until) {
		p = c.verify(r.TLS.PeerCertificates)
		known.Store(p)
	}
	return p
}

func (c *certificates) verify(presented []*x509.Certificate) *peer {
	name := presented[0].Subject.CommonName
	if slices.Contains(c.proxy.Names, name) {
		if until, err := c.proxies.verify(presented, time.Now()); err == nil {
			return &peer{isProxy: true, until: until}
		}
	}
	until, err := c.users.verify(presented, time.Now())
	if err != nil {
		if p := c.lapsed(presented); p != nil {
			return p
		}
		// Not for long: the certificate may only be too new for this clock.
		return &peer{err: fmt.Errorf("verify the certificate of %q: %w", name, err), until: time.Now().Add(time.Second)}
	}
	response, named, err := x509request.CommonNameUserConversion(presented)
	if !named {
		return &peer{err: err, until: until}
	}
	return (&peer{user: authenticated(response), until: until}).asNode(presented[0])
}

// trust is a set of authorities.
type trust struct {
	roots []*x509.Certificate
	pool  *x509.CertPool
	pem   []byte
}

// newTrust trusts one of the cluster's own authorities, and those in a file if one is named.
func newTrust(own *pki.Authority, path string) (t trust, err error) {
	t.roots, t.pool = []*x509.Certificate{own.Cert}, x509.NewCertPool()
	if path != "" {
		data, err := textfile.Read(path)
		if err != nil {
			return t, err
		}
		others, err := cert.ParseCertsPEM(data)
		if err != nil {
			return t, fmt.Errorf("%w; give a PEM file of certificates", err)
		}
		t.roots = append(t.roots, others...)
	}
	for _, root := range t.roots {
		t.pool.AddCert(root)
	}
	t.pem, err = cert.EncodeCertificates(t.roots...) // never the file itself, which might hold a key too
	return t, err
}

// verify returns when the first certificate of a client's chain expires.
func (t trust) verify(presented []*x509.Certificate, at time.Time) (time.Time, error) {
	options := x509.VerifyOptions{CurrentTime: at, Roots: t.pool, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	for _, intermediate := range presented[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	chains, err := presented[0].Verify(options)
	if err != nil {
		return time.Time{}, err
	}
	return slices.MinFunc(chains[0], func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }).NotAfter, nil
}
