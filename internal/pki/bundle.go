// Package pki keeps a cluster's root secrets, and issues the certificates and kubeconfigs that derive from them.
package pki

import (
	"bytes"
	"crypto"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// The files have kubeadm's names and formats, so that a folder made by it can be opened as it is.
const (
	caName           = "ca"
	frontProxyCAName = "front-proxy-ca"
	serviceAccounts  = "sa.key"
)

// A Bundle holds the secrets that make a cluster the one it is. All other credentials can be issued again.
type Bundle struct {
	// CA certifies the API server, the nodes and the users.
	CA *Authority
	// FrontProxyCA certifies the API server to aggregated servers. They believe whatever user its clients name, so
	// it can't be the CA that ordinary users come from.
	FrontProxyCA *Authority
	// ServiceAccountKey signs service account tokens.
	ServiceAccountKey crypto.Signer
}

// Open loads the bundle in dir, creating it if dir is absent or empty. The folder appears whole or not at all, so a
// missing or unreadable file is damage. That is reported and never repaired: a new key would lock everyone out.
func Open(dir string) (*Bundle, error) { return OpenWith(dir, time.Now) }

// OpenWith is [Open] for authorities that go by another clock.
func OpenWith(dir string, now func() time.Time) (*Bundle, error) {
	dir = filepath.Clean(dir)
	if entries, err := os.ReadDir(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("open the cluster's keys: %w", err)
	} else if len(entries) == 0 {
		if err := create(dir); err != nil {
			return nil, fmt.Errorf("create the cluster's keys: %w", err)
		}
	}
	b, err := Load(dir)
	if err != nil {
		return nil, err
	}
	b.CA.now, b.FrontProxyCA.now = now, now
	return b, errors.Join(b.CA.extend(filepath.Join(dir, caName+".crt")), b.FrontProxyCA.extend(filepath.Join(dir, frontProxyCAName+".crt")))
}

// Load is [Open] for a bundle that must exist already.
func Load(dir string) (*Bundle, error) {
	var b Bundle
	var err error
	b.CA, err = loadAuthority(filepath.Join(dir, caName))
	if err == nil {
		b.FrontProxyCA, err = loadAuthority(filepath.Join(dir, frontProxyCAName))
	}
	if err == nil {
		b.ServiceAccountKey, err = loadKey(filepath.Join(dir, serviceAccounts))
	}
	switch {
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("load the cluster's keys: %w; run as the user who owns them", err)
	case err != nil:
		return nil, fmt.Errorf("load the cluster's keys: %w; restore it from a backup", err)
	}
	return &b, nil
}

func create(dir string) error {
	_, tokenKey, err := newKey()
	if err != nil {
		return err
	}
	files := map[string][]byte{serviceAccounts: tokenKey}
	for _, name := range []string{caName, frontProxyCAName} {
		pair, err := newAuthority(ownPrefix + name)
		if err != nil {
			return err
		}
		files[name+".crt"], files[name+".key"] = pair.CertPEM, pair.KeyPEM
	}
	return writeFolder(dir, files)
}

func loadAuthority(stem string) (*Authority, error) {
	certPath, keyPath := stem+".crt", stem+".key"
	certs, err := load(certPath, cert.ParseCertsPEM)
	if err != nil {
		return nil, err
	}
	if !certs[0].IsCA {
		return nil, fmt.Errorf("%s is not the certificate of an authority", certPath)
	}
	key, err := loadKey(keyPath)
	if err != nil {
		return nil, err
	}
	if public, ok := key.Public().(interface{ Equal(crypto.PublicKey) bool }); !ok || !public.Equal(certs[0].PublicKey) {
		return nil, fmt.Errorf("%s is not the key of %s", keyPath, certPath)
	}
	return &Authority{Cert: certs[0], Key: key, now: time.Now}, nil
}

func loadKey(path string) (crypto.Signer, error) {
	key, err := load(path, keyutil.ParsePrivateKeyPEM)
	if err != nil {
		return nil, err
	}
	signer, ok := key.(crypto.Signer)
	if !ok {
		return nil, fmt.Errorf("%s holds a key that can't sign", path)
	}
	return signer, nil
}

func load[T any](path string, parse func([]byte) (T, error)) (parsed T, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return parsed, err
	}
	if parsed, err = parse(bytes.TrimPrefix(data, []byte("\ufeff"))); err != nil {
		return parsed, fmt.Errorf("%s is damaged: %w", path, err)
	}
	return parsed, nil
}
