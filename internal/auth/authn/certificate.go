package authn

import (
	"context"
	"crypto/x509"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	x509request "k8s.io/apiserver/pkg/authentication/request/x509"
)

// A peer is what a connection's client certificate proves.
type peer struct {
	response *authenticator.Response // nil if it names no user
	err      error
	until    time.Time // when the first certificate of the chain expires
}

type peerKey struct{}

// ConnContext gives a connection a place to remember its certificate. Verifying a chain costs more
// than most requests do, and a connection's certificate never changes.
func ConnContext(ctx context.Context) context.Context {
	return context.WithValue(ctx, peerKey{}, new(atomic.Pointer[peer]))
}

// Certificates knows clients by the certificates that they present.
type Certificates struct {
	Users *x509.CertPool
}

// AuthenticateRequest implements authenticator.Request.
func (c Certificates) AuthenticateRequest(r *http.Request) (*authenticator.Response, bool, error) {
	if r.TLS == nil || len(r.TLS.PeerCertificates) == 0 {
		return nil, false, nil
	}
	p := c.peerOf(r)
	return p.response, p.response != nil, p.err
}

func (c Certificates) peerOf(r *http.Request) *peer {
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

func (c Certificates) verify(presented []*x509.Certificate) *peer {
	chain, err := verifyChain(presented, c.Users)
	if err != nil {
		// Not remembered for long: the certificate may only be too new for this clock.
		return &peer{err: fmt.Errorf("verify the certificate of %q: %w", presented[0].Subject.CommonName, err), until: time.Now().Add(time.Second)}
	}
	p := &peer{until: expiry(chain)}
	p.response, _, p.err = x509request.CommonNameUserConversion(chain)
	return p
}

func verifyChain(presented []*x509.Certificate, roots *x509.CertPool) ([]*x509.Certificate, error) {
	options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	for _, intermediate := range presented[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	chains, err := presented[0].Verify(options)
	if err != nil {
		return nil, err
	}
	return chains[0], nil
}

func expiry(chain []*x509.Certificate) time.Time {
	first := chain[0].NotAfter
	for _, certificate := range chain[1:] {
		if certificate.NotAfter.Before(first) {
			first = certificate.NotAfter
		}
	}
	return first
}
