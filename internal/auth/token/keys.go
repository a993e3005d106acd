package token

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/go-jose/go-jose/v4"
	"k8s.io/client-go/util/keyutil"

	"proa.dev/proa/internal/textfile"
)

func (i *Issuer) loadKeys(signing crypto.Signer) (err error) {
	if path := i.config.SigningKeyFile; path != "" {
		if signing, err = readSigningKey(path); err != nil {
			return fmt.Errorf("--service-account-signing-key-file %s: %w; give a PEM file with an RSA or ECDSA private key", path, err)
		}
	}
	key, err := i.trust(signing.Public())
	if err != nil {
		return fmt.Errorf("--service-account-signing-key-file %s: %w", i.config.SigningKeyFile, err)
	}
	key.Key = signing
	if i.signer, err = jose.NewSigner(jose.SigningKey{Algorithm: jose.SignatureAlgorithm(key.Algorithm), Key: key}, nil); err != nil {
		return err
	}
	for _, path := range i.config.KeyFiles {
		if err := i.trustFile(path); err != nil {
			return fmt.Errorf("--service-account-key-file %s: %w; give a PEM file with RSA or ECDSA keys", path, err)
		}
	}
	return nil
}

func readSigningKey(path string) (crypto.Signer, error) {
	data, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	key, err := keyutil.ParsePrivateKeyPEM(data)
	if signer, signs := key.(crypto.Signer); signs {
		return signer, nil
	}
	return nil, cmp.Or(err, errors.New("the key can't sign"))
}

func (i *Issuer) trustFile(path string) error {
	data, err := textfile.Read(path)
	if err != nil {
		return err
	}
	keys, err := keyutil.ParsePublicKeysPEM(data)
	for _, key := range keys {
		if _, err := i.trust(key); err != nil {
			return err
		}
	}
	return err
}

// trust adds a key to those that verify tokens. Its ID is the one that stock gives it, so that tokens
// survive a move between the two.
func (i *Issuer) trust(public crypto.PublicKey) (jose.JSONWebKey, error) {
	key := jose.JSONWebKey{Key: public, Use: "sig", Algorithm: string(algorithmOf(public))}
	der, err := x509.MarshalPKIXPublicKey(public)
	if err != nil || key.Algorithm == "" {
		return key, errors.New("the key is neither RSA of at least 2048 bits, nor ECDSA on P-256, P-384 or P-521")
	}
	sum := sha256.Sum256(der)
	if key.KeyID = base64.RawURLEncoding.EncodeToString(sum[:]); len(i.keys.Key(key.KeyID)) == 0 {
		i.keys.Keys = append(i.keys.Keys, key)
	}
	return key, nil
}

func algorithmOf(public crypto.PublicKey) jose.SignatureAlgorithm {
	switch key := public.(type) {
	case *rsa.PublicKey:
		if key.N.BitLen() >= 2048 {
			return jose.RS256
		}
	case *ecdsa.PublicKey:
		return map[int]jose.SignatureAlgorithm{256: jose.ES256, 384: jose.ES384, 521: jose.ES512}[key.Params().BitSize]
	}
	return ""
}

func (i *Issuer) algorithms() (all []jose.SignatureAlgorithm) {
	for _, key := range i.keys.Keys {
		all = append(all, jose.SignatureAlgorithm(key.Algorithm))
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// Paths serves OpenID discovery, with which others verify tokens. That needs an https URL as the issuer.
func (i *Issuer) Paths() map[string]http.Handler {
	const keysPath = "/openid/v1/jwks"
	issuer := i.config.Issuers[0]
	if !isHTTPS(issuer) {
		return nil
	}
	return map[string]http.Handler{
		keysPath: serveJSON("application/jwk-set+json", i.keys),
		"/.well-known/openid-configuration": serveJSON("application/json", map[string]any{
			"issuer":                                issuer,
			"jwks_uri":                              cmp.Or(i.config.JWKSURI, strings.TrimSuffix(issuer, "/")+keysPath),
			"response_types_supported":              []string{"id_token"},
			"subject_types_supported":               []string{"public"},
			"id_token_signing_alg_values_supported": i.algorithms(),
		}),
	}
}

func serveJSON(contentType string, document any) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		w.Header().Set("Cache-Control", "public, max-age=3600")
		_ = json.NewEncoder(w).Encode(document) // only the connection can fail
	})
}

func isHTTPS(address string) bool {
	parsed, err := url.Parse(address)
	return err == nil && parsed.Scheme == "https" && parsed.Host != ""
}
