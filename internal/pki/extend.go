package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"strings"
	"time"
)

// ownPrefix starts the name of each authority that proa has made.
const ownPrefix = "proa-"

// certifyForever signs an authority's own certificate. Its expiry would stop a cluster and protect nothing, since the
// key would be kept. Having no start either, it is good even if the clock was wrong when it was made.
func certifyForever(template x509.Certificate, key crypto.Signer) ([]byte, error) {
	template.NotBefore, template.NotAfter = time.Unix(0, 0), time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)
	return x509.CreateCertificate(rand.Reader, &template, &template, key.Public(), key)
}

// extend lifts the dates of an authority that proa made with some, once they are in the way. The name and the key stay,
// so each certificate verifies under both the old and the new. The dates of another's authority are their decision.
func (a *Authority) extend(path string) error {
	const notice = 3 * leafLifetime // for clients to be given the new certificate
	now := a.now()
	if now.After(a.Cert.NotBefore) && now.Add(notice).Before(a.Cert.NotAfter) || a.Cert.NotBefore.Unix() == 0 ||
		!strings.HasPrefix(a.Cert.Subject.CommonName, ownPrefix) || a.Cert.CheckSignatureFrom(a.Cert) != nil {
		return nil
	}
	template := *a.Cert
	template.SerialNumber = nil
	der, err := certifyForever(template, a.Key)
	if err == nil {
		err = WriteFile(path, encodeCert(der))
	}
	if err == nil {
		a.Cert, err = x509.ParseCertificate(der)
	}
	if err != nil {
		return fmt.Errorf("extend %s: %w", path, err)
	}
	return nil
}
