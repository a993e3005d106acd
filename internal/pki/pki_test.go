package pki

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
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
