// Package certificates defines the kinds of certificates.k8s.io. Who may approve, sign or attest
// for a signer is a rule of admission, since it needs the authorizer.
package certificates

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation/field"
	certutil "k8s.io/client-go/util/cert"

	"proa.dev/proa/internal/registry/check"
)

// signerField is the field selector by which a signer finds its objects.
const signerField = "spec.signerName"

// parseCertificates returns the certificates in PEM data, and ignores text between them.
func parseCertificates(data []byte) (certificates []*x509.Certificate, err error) {
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != certutil.CertificateBlockType || len(block.Headers) > 0 {
			return nil, fmt.Errorf("PEM block %d must be a CERTIFICATE with no headers", len(certificates))
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("PEM block %d: %w", len(certificates), err)
		}
		certificates = append(certificates, certificate)
	}
	if len(certificates) == 0 {
		return nil, errors.New("must contain at least one CERTIFICATE PEM block")
	}
	return certificates, nil
}

// parseRequest returns a PKCS#10 request whose sender has proved to hold its key.
func parseRequest(der []byte) (*x509.CertificateRequest, error) {
	request, err := x509.ParseCertificateRequest(der)
	if err != nil {
		return nil, err
	}
	return request, request.CheckSignature()
}

// parsed records err as the fault of a field that is too long to quote, and reports whether there is none.
func parsed(c check.Check, name string, err error) bool {
	if err != nil {
		c.Invalid(name, field.OmitValueType{}, "%v", err)
	}
	return err == nil
}
