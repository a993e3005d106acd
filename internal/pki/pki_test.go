package pki

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func wantMode(t *testing.T, path string, want fs.FileMode) {
	t.Helper()
	if got := must(os.Stat(path)).Mode().Perm(); got != want {
		t.Errorf("%s has mode %o, want %o", path, got, want)
	}
}

func TestRacingOpensAgreeOnPrivateKeys(t *testing.T) {
	dir := t.TempDir()
	bundles := make([]*Bundle, 4)
	var opens sync.WaitGroup
	for i := range bundles {
		opens.Go(func() { bundles[i] = must(Open(dir)) })
	}
	opens.Wait()
	stored := must(Open(dir))
	for _, b := range bundles {
		if !b.CA.Cert.Equal(stored.CA.Cert) || b.CA.Cert.Equal(b.FrontProxyCA.Cert) {
			t.Error("want the stored CA, and another for the front proxy")
		}
	}
	wantMode(t, dir, 0o700)
	for _, name := range []string{"ca.key", "front-proxy-ca.key", "sa.key"} {
		wantMode(t, filepath.Join(dir, name), 0o600)
	}
}

func TestDamageIsNamedAndKept(t *testing.T) {
	_, stranger, _ := newKey()
	for name, content := range map[string][]byte{"ca.crt": []byte("junk"), "ca.key": stranger, "sa.key": {}, "front-proxy-ca.key": nil} {
		dir := t.TempDir()
		must(Open(dir))
		path := filepath.Join(dir, name)
		must(0, os.Remove(path))
		if content != nil {
			must(0, os.WriteFile(path, content, 0o600))
		}
		if _, err := Open(dir); err == nil || !strings.Contains(err.Error(), path) {
			t.Errorf("got %v, want an error that names %s", err, path)
		}
		if now, _ := os.ReadFile(path); !bytes.Equal(now, content) {
			t.Errorf("%s was replaced", name)
		}
	}
}

func TestFilesSavedOnWindows(t *testing.T) {
	dir := t.TempDir()
	want := must(Open(dir)).CA.Cert
	for _, path := range must(filepath.Glob(filepath.Join(dir, "*"))) {
		saved := "\ufeff" + strings.ReplaceAll(string(must(os.ReadFile(path))), "\n", "\r\n")
		must(0, os.WriteFile(path, []byte(saved), 0o600))
	}
	if !must(Open(dir)).CA.Cert.Equal(want) {
		t.Error("the CA changed")
	}
}

func TestClientsAndServersTrustEachOther(t *testing.T) {
	b := must(Open(t.TempDir()))
	serving := must(b.CA.IssueServing("api", nil, []netip.Addr{netip.MustParseAddr("127.0.0.1")}))
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		subject := r.TLS.PeerCertificates[0].Subject
		_, _ = fmt.Fprintf(w, "%s %v", subject.CommonName, subject.Organization)
	}))
	server.TLS = &tls.Config{
		Certificates: []tls.Certificate{must(serving.TLS())},
		ClientAuth:   tls.RequireAndVerifyClientCert, ClientCAs: b.CA.Pool(),
	}
	server.StartTLS()
	defer server.Close()

	const user = "jo: {a\nb}"
	path := filepath.Join(t.TempDir(), "kubeconfig")
	must(0, b.WriteKubeconfig(path, server.URL, user, "dev", "ops"))
	wantMode(t, path, 0o600)
	for _, config := range []*rest.Config{must(clientcmd.BuildConfigFromFlags("", path)), must(b.RESTConfig(server.URL, user, "dev", "ops"))} {
		response := must(must(rest.HTTPClientFor(config)).Get(config.Host))
		if got, want := string(must(io.ReadAll(response.Body))), user+" [dev ops]"; got != want {
			t.Errorf("the server saw %q, want %q", got, want)
		}
		_ = response.Body.Close()
	}
}

func TestLifetimes(t *testing.T) {
	ca := must(Open(t.TempDir())).CA
	sign := func(notAfter time.Time) *x509.Certificate {
		return must(cert.ParseCertsPEM(must(ca.Sign(&x509.Certificate{NotAfter: notAfter}, ca.Key.Public()))))[0]
	}
	leaf := sign(time.Time{})
	if time.Since(leaf.NotBefore) < skew || time.Until(leaf.NotAfter).Round(time.Hour) != leafLifetime {
		t.Errorf("a leaf lasts from %v to %v, want a back-dated year", leaf.NotBefore, leaf.NotAfter)
	}
	if got := sign(ca.Cert.NotAfter.Add(time.Hour)).NotAfter; !got.Equal(ca.Cert.NotAfter) {
		t.Errorf("a long leaf ends on %v, want the CA's end, %v", got, ca.Cert.NotAfter)
	}
}

func TestOnlyOurOwnDatedAuthorityIsExtended(t *testing.T) {
	for name, extended := range map[string]bool{"proa-ca": true, "corporate": false} {
		dir := t.TempDir()
		key := must(Open(dir)).CA.Key
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: name}, NotBefore: time.Now().Add(-skew), NotAfter: time.Now().AddDate(10, 0, 0),
			KeyUsage: x509.KeyUsageCertSign, IsCA: true, BasicConstraintsValid: true,
		}
		must(0, WriteFile(filepath.Join(dir, "ca.crt"), encodeCert(must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)))))
		old := must(Open(dir)).CA
		if old.Cert.NotAfter.Year() != template.NotAfter.UTC().Year() {
			t.Errorf("%s was extended with ten years left", name)
		}
		must(OpenWith(dir, func() time.Time { return time.Now().AddDate(8, 0, 0) }))
		now := must(Load(dir)).CA
		if now.Cert.Equal(old.Cert) == extended {
			t.Errorf("%s lasts until %v", name, now.Cert.NotAfter)
		}
		for issuer, verifier := range map[*Authority]*Authority{old: now, now: old} {
			leaf := must(must(issuer.IssueServing("api", []string{"api"}, nil)).TLS()).Leaf
			if _, err := leaf.Verify(x509.VerifyOptions{Roots: verifier.Pool()}); err != nil {
				t.Errorf("%s: the old and the new certificate don't stand for each other: %v", name, err)
			}
		}
	}
}
