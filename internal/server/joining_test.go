package server_test

import (
	"crypto/tls"
	"crypto/x509/pkix"
	"encoding/base64"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"proa.dev/proa/internal/join"
	"proa.dev/proa/internal/server/servertest"
)

// A joiner is a machine that has the node's folder and nothing else. Its address is never dialled.
type joiner struct {
	t *testing.T
	c *servertest.Cluster
	join.Config
}

func newJoiner(t *testing.T, c *servertest.Cluster, name, ip string) *joiner {
	return &joiner{t, c, join.Config{Server: c.URL(), Dir: t.TempDir(), Name: name, IP: netip.MustParseAddr(ip), Log: slog.New(slog.DiscardHandler)}}
}

// enrol joins with a token, and registers the Node.
func (j *joiner) enrol() *join.Member {
	j.t.Helper()
	config := j.Config
	config.Token = must(join.CreateToken(j.t.Context(), j.c.Config, time.Hour))
	member, err := join.Join(j.t.Context(), config)
	check(j.t, err)
	j.as("client").gets(fmt.Sprintf("201 POST /api/v1/nodes {metadata: {name: %s}, status: {addresses: [{type: InternalIP, address: %s}]}}", j.Name, j.IP))
	servertest.Eventually(j.t, func() error {
		if claim := callerOf(j.t, j.c.Config).do("GET /api/v1/namespaces/kube-system/configmaps/proa-node." + j.Name); !strings.Contains(claim.body, "ownerReferences") {
			return fmt.Errorf("the claim has no owner: %s", claim.body)
		}
		return nil
	})
	return member
}

// as calls with a certificate as it is now.
func (j *joiner) as(credential string) caller {
	config := rest.AnonymousClientConfig(j.c.Config)
	config.CertData = must(os.ReadFile(filepath.Join(j.Dir, credential+".pem")))
	config.KeyData = config.CertData
	return callerOf(j.t, config)
}

// expire swaps each certificate for one that differs only in having ended, and starting earlier by age.
func (j *joiner) expire(age time.Duration) {
	for _, path := range must(filepath.Glob(j.Dir + "/*.pem")) {
		pair := must(tls.LoadX509KeyPair(path, path))
		pair.Leaf.NotBefore, pair.Leaf.NotAfter = pair.Leaf.NotBefore.Add(-age), pair.Leaf.NotBefore.Add(time.Second)
		certificate := must(j.c.PKI().CA.Sign(pair.Leaf, pair.Leaf.PublicKey))
		check(j.t, os.WriteFile(path, slices.Concat(certificate, must(keyutil.MarshalPrivateKeyToPEM(pair.PrivateKey))), 0o600))
	}
}

func (j *joiner) isShutOut() {
	j.t.Helper()
	if _, err := join.Join(j.t.Context(), j.Config); err == nil || !strings.Contains(err.Error(), "new --token") {
		j.t.Errorf("got %v, want to be told to get a token", err)
	}
}

const requests = "/apis/certificates.k8s.io/v1/certificatesigningrequests"

func TestAnExpiredNodeGetsBackUnlessItWasDeleted(t *testing.T) {
	c := servertest.Start(t)
	one := newJoiner(t, c, "one", "192.0.2.11")
	one.enrol()
	one.expire(0)
	one.as("client").gets("401 GET /api/v1/nodes/one\n 200 GET " + requests)
	one.as("network").gets("401 GET " + requests)
	back := must(join.Join(t.Context(), one.Config))
	one.as("client").gets("200 GET /api/v1/nodes/one")
	one.as("network").gets("200 GET /api/v1/services")
	if must(back.ServingCert(nil)).Leaf.NotAfter.Before(time.Now()) {
		t.Error("the serving certificate is not renewed")
	}

	superseded := newJoiner(t, c, "one", "192.0.2.11")
	check(t, os.CopyFS(superseded.Dir, os.DirFS(one.Dir)))
	superseded.expire(400 * 24 * time.Hour)
	superseded.isShutOut()

	one.expire(0)
	callerOf(t, c.Config).gets("200 DELETE /api/v1/nodes/one")
	one.isShutOut()
}

func TestAnExpiredNodeCanAskOnlyForItself(t *testing.T) {
	c := servertest.Start(t)
	one, two := newJoiner(t, c, "one", "192.0.2.11"), newJoiner(t, c, "two", "192.0.2.12")
	one.enrol()
	two.enrol()
	one.expire(0)
	key := must(keyutil.ParsePrivateKeyPEM(must(keyutil.MakeEllipticPrivateKeyPEM())))
	request := must(cert.MakeCSR(key, &pkix.Name{CommonName: "system:node:two", Organization: []string{"system:nodes"}}, nil, nil))
	one.as("client").gets(fmt.Sprintf(`201 POST %s {metadata: {name: two}, spec: {request: %s, signerName: kubernetes.io/kube-apiserver-client-kubelet, usages: [digital signature, client auth]}}`,
		requests, base64.StdEncoding.EncodeToString(request)))
	servertest.Eventually(t, func() error {
		if got := callerOf(t, c.Config).do("GET " + requests + "/two").body; !strings.Contains(got, `"Denied"`) {
			return fmt.Errorf("the request is not denied: %s", got)
		}
		return nil
	})
}

func TestDeletingANodeRevokesItsCertificates(t *testing.T) {
	c := servertest.Start(t)
	first, second := newJoiner(t, c, "one", "192.0.2.11"), newJoiner(t, c, "one", "192.0.2.12")
	first.enrol()
	agent, network := first.as("client"), first.as("network")
	agent.gets("200 GET /api/v1/nodes/one")
	network.gets("200 GET /api/v1/services")
	userCalled(t, c, "system:node:one", "system:nodes").gets("401 GET /api/v1/nodes/one")
	callerOf(t, c.Config).gets("200 DELETE /api/v1/nodes/one")
	for _, next := range []func(){func() { second.enrol() }, first.isShutOut} {
		agent.gets("401 GET /api/v1/nodes/one\n 401 POST " + requests + " {}")
		network.gets("401 GET /api/v1/services")
		next()
	}
	second.as("client").gets("200 GET /api/v1/nodes/one")

	callerOf(t, c.Config).gets("200 DELETE /api/v1/nodes/one")
	first.enrol() // with its revoked certificates still in its folder
	first.as("network").gets("200 GET /api/v1/services")
}

func TestTokensAreListedAndDeleted(t *testing.T) {
	c := servertest.Start(t)
	token := must(join.CreateToken(t.Context(), c.Config, time.Hour))
	if listed := must(join.ListTokens(t.Context(), c.Config)); len(listed) != 1 || listed[0].ID != token[:6] || strings.Contains(fmt.Sprint(listed), token[7:23]) {
		t.Errorf("got %v, want %s without its secret", listed, token[:6])
	}
	bearerOf(t, c, token[:23]).gets("200 GET " + requests)
	same(t, token[:6], must(join.DeleteToken(t.Context(), c.Config, token)))
	bearerOf(t, c, token[:23]).gets("401 GET " + requests)
	for given, want := range map[string]string{token[:6]: "there is no token", "../x": "not a token"} {
		if _, err := join.DeleteToken(t.Context(), c.Config, given); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", given, err, want)
		}
	}
}

func TestATunnelLeadsOnlyToItsOwnNode(t *testing.T) {
	c := servertest.Start(t)
	admin, loopback := callerOf(t, c.Config), netip.MustParseAddr("127.0.0.1")
	serve := func(listener net.Listener, code int) {
		certificate := c.PKI().CA.RenewingServer("node", nil, []netip.Addr{loopback})
		port := &http.Server{
			Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }), ReadHeaderTimeout: time.Minute,
			TLSConfig: &tls.Config{GetCertificate: certificate.GetCertificate, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: c.PKI().CA.Pool()},
		}
		go func() { _ = port.ServeTLS(listener, "", "") }()
		t.Cleanup(func() { _ = port.Close() })
	}
	direct := must(net.Listen("tcp", "127.0.0.1:0"))
	serve(direct, http.StatusOK)
	status := fmt.Sprintf(`"status": {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}], "daemonEndpoints": {"kubeletEndpoint": {"Port": %d}}}`, direct.Addr().(*net.TCPAddr).Port)

	// The joined node gives the other's address as its own.
	serve(newJoiner(t, c, "hidden", "192.0.2.11").enrol().Tunnels(t.Context()), http.StatusAccepted)
	admin.gets("200 PATCH /api/v1/nodes/hidden/status {" + status + "}\n" + `201 POST /api/v1/nodes {"metadata": {"name": "plain"}, ` + status + "}")
	admin.eventuallyGets("202 GET /api/v1/nodes/hidden/proxy/healthz")
	admin.gets("200 GET /api/v1/nodes/plain/proxy/healthz\n 400 GET /proa/tunnel")
	userCalled(t, c, "jo").gets("403 GET /proa/tunnel")

	admin.gets("200 DELETE /api/v1/nodes/hidden\n" + `201 POST /api/v1/nodes {"metadata": {"name": "hidden"}, ` + status + "}")
	admin.gets("200 GET /api/v1/nodes/hidden/proxy/healthz")
}
