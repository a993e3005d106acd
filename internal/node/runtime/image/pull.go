//go:build linux

package image

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path"
	"runtime"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// Registries says where images come from.
type Registries struct {
	Mirrors        map[string][]string // by registry host or "*": URLs to try, in order, before the registry
	CAs            []string            // PEM files to trust beside the system's
	PreferImported bool                // an imported image stands in for its registry
}

// Validate reports a mirror or authority that no pull could use.
func (r Registries) Validate() error {
	for _, mirrors := range r.Mirrors {
		for _, mirror := range mirrors {
			if _, err := parseMirror(mirror); err != nil {
				return err
			}
		}
	}
	_, err := r.roots()
	return err
}

// Pull fetches an image from the first mirror that has it, or else from its registry.
// Only the registry is shown the credentials; a mirror's own go in its URL.
func (s *Store) Pull(ctx context.Context, image string, credentials authn.AuthConfig, from Registries) (Image, error) {
	ref, err := parseReference(image)
	if err != nil {
		return Image{}, err
	}
	if img, err := s.Find(image); err == nil && img.Imported && from.PreferImported {
		return img, nil
	}
	endpoints, err := from.endpoints(ref.registry, credentials)
	if err != nil {
		return Image{}, err
	}
	roots, err := from.roots()
	if err != nil {
		return Image{}, err
	}
	transport := remote.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	transport.ResponseHeaderTimeout = time.Minute
	defer transport.CloseIdleConnections()

	var failures []error
	for _, e := range endpoints {
		img, err := s.pullFrom(ctx, e, ref, transport)
		if err == nil {
			return img, nil
		}
		failures = append(failures, fmt.Errorf("from %s: %w", e.host, err))
	}
	return Image{}, fmt.Errorf("pull %s %w", ref, errors.Join(failures...))
}

func (s *Store) pullFrom(ctx context.Context, e endpoint, ref reference, transport http.RoundTripper) (Image, error) {
	src, err := e.resolve(ctx, ref, transport)
	if err != nil {
		return Image{}, err
	}
	unlock, err := s.unpacks.lock(ctx, src.id())
	if err != nil {
		return Image{}, err
	}
	defer unlock()
	if err := s.add(ctx, src); err != nil {
		return Image{}, err
	}
	return s.Find(src.id())
}

// An endpoint is a registry or one of its mirrors.
type endpoint struct {
	host, prefix string
	plainHTTP    bool
	credentials  authn.AuthConfig
}

func (r Registries) endpoints(registry string, credentials authn.AuthConfig) ([]endpoint, error) {
	mirrors, ok := r.Mirrors[registry]
	if !ok {
		mirrors = r.Mirrors["*"]
	}
	var endpoints []endpoint
	for _, mirror := range mirrors {
		e, err := parseMirror(mirror)
		if err != nil {
			return nil, err
		}
		if e.host == registry && e.credentials == (authn.AuthConfig{}) {
			e.credentials = credentials // this is how a registry is declared to speak plain HTTP
		}
		endpoints = append(endpoints, e)
	}
	return append(endpoints, endpoint{host: registry, credentials: credentials}), nil
}

func parseMirror(mirror string) (endpoint, error) {
	u, err := url.Parse(mirror)
	if err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" {
		shown := mirror[strings.LastIndex(mirror, "@")+1:] // without its password
		return endpoint{}, fmt.Errorf("invalid registry mirror %q: want https://host[:port][/prefix], or http://", shown)
	}
	password, _ := u.User.Password()
	return endpoint{
		host: u.Host, prefix: u.Path, plainHTTP: u.Scheme == "http",
		credentials: authn.AuthConfig{Username: u.User.Username(), Password: password},
	}, nil
}

// roots returns nil, which means the system's authorities, if there are no others.
func (r Registries) roots() (*x509.CertPool, error) {
	if len(r.CAs) == 0 {
		return nil, nil
	}
	pool, err := x509.SystemCertPool()
	if err != nil {
		return nil, err
	}
	for _, file := range r.CAs {
		pem, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("read a registry's certificate authority: %w", err)
		}
		if !pool.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("registry certificate authority %s holds no PEM certificate", file)
		}
	}
	return pool, nil
}

func thisPlatform() v1.Platform { return v1.Platform{OS: "linux", Architecture: runtime.GOARCH} }

// resolve fetches the manifest and configuration for this platform. The library checks each against its digest.
func (e endpoint) resolve(ctx context.Context, ref reference, transport http.RoundTripper) (source, error) {
	var options []name.Option
	if e.plainHTTP {
		options = append(options, name.Insecure)
	} else {
		transport = encryptedOnly{transport}
	}
	there, err := name.ParseReference(path.Join(e.host, e.prefix, ref.repository)+ref.suffix, options...)
	if err != nil {
		return source{}, err
	}
	auth := authn.Anonymous
	if e.credentials != (authn.AuthConfig{}) {
		auth = authn.FromConfig(e.credentials)
	}
	top, err := remote.Get(there, remote.WithContext(ctx), remote.WithAuth(auth), remote.WithTransport(transport),
		remote.WithPlatform(thisPlatform()), remote.WithUserAgent("proa"))
	if err != nil {
		return source{}, err
	}
	img, err := top.Image()
	if err != nil {
		return source{}, err
	}
	src := source{names: []reference{ref}, digest: top.Digest.String()}
	if src.config, err = img.RawConfigFile(); err != nil {
		return source{}, err
	}
	layers, err := img.Layers()
	for _, layer := range layers {
		src.layers = append(src.layers, layer.Compressed)
	}
	return src, err
}

// encryptedOnly stops the library from falling back to plain HTTP, as it would for any private address.
type encryptedOnly struct{ http.RoundTripper }

func (t encryptedOnly) RoundTrip(req *http.Request) (*http.Response, error) {
	host := req.URL.Hostname()
	if req.URL.Scheme != "https" && host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return nil, fmt.Errorf("plain HTTP is off; to allow it, list http://%s as the registry's mirror", req.URL.Host)
	}
	return t.RoundTripper.RoundTrip(req)
}
