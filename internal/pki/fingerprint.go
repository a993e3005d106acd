package pki

import (
	"crypto"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
)

// Fingerprint is the same for two bundles if their keys are, whatever has become of the certificates. It is no secret.
func (b *Bundle) Fingerprint() (string, error) {
	sum := sha256.New()
	for _, key := range []crypto.Signer{b.CA.Key, b.FrontProxyCA.Key, b.ServiceAccountKey} {
		public, err := x509.MarshalPKIXPublicKey(key.Public())
		if err != nil {
			return "", err
		}
		sum.Write(public)
	}
	return hex.EncodeToString(sum.Sum(nil)), nil
}

// Vouch returns a code for a statement, which only a holder of the CA's key can compute.
func (b *Bundle) Vouch(statement string) (string, error) {
	secret, err := x509.MarshalPKCS8PrivateKey(b.CA.Key)
	if err != nil {
		return "", err
	}
	code := hmac.New(sha256.New, secret)
	code.Write([]byte(statement))
	return hex.EncodeToString(code.Sum(nil)), nil
}
