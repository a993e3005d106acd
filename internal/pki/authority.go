package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

const (
	leafLifetime = 365 * 24 * time.Hour
	// skew is how far behind a peer's clock may be and still accept a new certificate.
	skew = time.Hour
)

// An Authority signs certificates. It is safe for concurrent use.
type Authority struct {
	Cert *x509.Certificate
	Key  crypto.Signer
	now  func() time.Time
}

// A Pair is a certificate and its private key.
type Pair struct {
	CertPEM, KeyPEM []byte
}

// TLS returns the pair as crypto/tls takes it.
func (p Pair) TLS() (tls.Certificate, error) { return tls.X509KeyPair(p.CertPEM, p.KeyPEM) }

// PEM returns the authority's certificate, which is what its clients trust.
func (a *Authority) PEM() []byte { return encodeCert(a.Cert.Raw) }

// Pool returns a new pool that trusts this authority alone.
func (a *Authority) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(a.Cert)
	return pool
}

// IssueClient issues a user's credentials. Kubernetes reads the user from the common name, and the groups from the
// organizations.
func (a *Authority) IssueClient(user string, groups ...string) (Pair, error) {
	if user == "" {
		return Pair{}, errors.New("a client certificate needs a user name")
	}
	return a.issue(&x509.Certificate{
		Subject:     pkix.Name{CommonName: user, Organization: groups},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
}

// IssueServing issues a server's certificate. Clients check dnsNames and ips, and never name.
func (a *Authority) IssueServing(name string, dnsNames []string, ips []netip.Addr) (Pair, error) {
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: name},
		DNSNames:    dnsNames,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, ip := range ips {
		if !ip.IsValid() {
			return Pair{}, fmt.Errorf("issue a certificate for %s: one of its addresses is empty", name)
		}
		template.IPAddresses = append(template.IPAddresses, ip.AsSlice())
	}
	return a.issue(template)
}

func (a *Authority) issue(template *x509.Certificate) (Pair, error) {
	key, keyPEM, err := newKey()
	if err != nil {
		return Pair{}, err
	}
	template.KeyUsage = x509.KeyUsageDigitalSignature
	certPEM, err := a.Sign(template, key.Public())
	return Pair{CertPEM: certPEM, KeyPEM: keyPEM}, err
}

// Sign certifies publicKey as template describes it, and returns the certificate as PEM. Unless the template says
// otherwise it has a random serial number and lasts a year. It never outlasts the authority.
func (a *Authority) Sign(template *x509.Certificate, publicKey crypto.PublicKey) ([]byte, error) {
	leaf, now := *template, a.now()
	if now.After(a.Cert.NotAfter) {
		return nil, fmt.Errorf("certificate authority %q expired on %s; check the clock, or replace the authority",
			a.Cert.Subject.CommonName, a.Cert.NotAfter.Format(time.DateOnly))
	}
	if leaf.NotBefore.IsZero() {
		leaf.NotBefore = now.Add(-skew)
	}
	if leaf.NotBefore.Unix() < 0 { // some TLS libraries refuse a date before 1970
		leaf.NotBefore = time.Unix(0, 0)
	}
	if leaf.NotAfter.IsZero() {
		leaf.NotAfter = now.Add(leafLifetime)
	}
	if leaf.NotAfter.After(a.Cert.NotAfter) {
		leaf.NotAfter = a.Cert.NotAfter
	}
	leaf.BasicConstraintsValid = true
	der, err := x509.CreateCertificate(rand.Reader, &leaf, a.Cert, publicKey, a.Key)
	if err != nil {
		return nil, fmt.Errorf("sign a certificate for %q: %w", leaf.Subject.CommonName, err)
	}
	return encodeCert(der), nil
}

// newAuthority makes a self-signed certificate and its key.
func newAuthority(name string) (Pair, error) {
	key, keyPEM, err := newKey()
	if err != nil {
		return Pair{}, err
	}
	der, err := certifyForever(x509.Certificate{
		Subject:  pkix.Name{CommonName: name},
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		IsCA:     true, BasicConstraintsValid: true,
	}, key)
	return Pair{CertPEM: encodeCert(der), KeyPEM: keyPEM}, err
}

// newKey makes a P-256 key: that takes microseconds, where RSA would take most of the time that start-up has.
func newKey() (crypto.Signer, []byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	return key, keyPEM, err
}

func encodeCert(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: der})
}
