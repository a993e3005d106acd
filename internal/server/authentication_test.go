package server_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/keyutil"

	"proa.dev/proa/internal/pki"
	"proa.dev/proa/internal/server/servertest"
)

func newKey() *ecdsa.PrivateKey { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

func signed(algorithm jose.SignatureAlgorithm, key any, claims map[string]any) string {
	return must(jwt.Signed(must(jose.NewSigner(jose.SigningKey{Algorithm: algorithm, Key: key}, nil))).Claims(claims).Serialize())
}

func holderOf(t *testing.T, c *servertest.Cluster, pair pki.Pair) caller {
	config := rest.AnonymousClientConfig(c.Config)
	config.CertData, config.KeyData = pair.CertPEM, pair.KeyPEM
	return callerOf(t, config)
}

func TestStrangersReachOnlyTheHealthPaths(t *testing.T) {
	t.Parallel()
	c := servertest.Start(t)
	stranger(t, c).gets(`
		200 GET /readyz
		200 GET /livez
		200 GET /healthz
		200 GET /version
		403 POST /healthz
		401 GET /readyz/store
		401 GET /healthz/../api/v1/secrets
		401 GET /api
		401 GET /api/v1/secrets
		401 GET /metrics
		401 GET /metrics/slis
		401 GET /debug/pprof/
		401 GET /openid/v1/jwks
		401 POST ~authn/selfsubjectreviews {}`)
	stranger(t, c).with("X-Remote-User", "root", "X-Remote-Group", "system:masters").gets("401 GET /api")
	stranger(t, c).with("Impersonate-User", "root", "Impersonate-Group", "system:masters").gets("401 GET /api\n403 GET /version")
	bearerOf(t, c, "guess").gets("401 GET /api\n401 GET /readyz")
	userCalled(t, c, "ann").gets("200 GET /api\n403 GET /metrics\n403 GET /debug/pprof/\n403 GET /api/v1/secrets")

	stranger(t, servertest.Start(t, withFlags("--anonymous-auth=false"))).gets("401 GET /readyz")
	stranger(t, servertest.Start(t, withFlags("--anonymous-auth"))).gets("200 GET /readyz\n403 GET /api/v1/secrets")
}

func TestClientCertificates(t *testing.T) {
	t.Parallel()
	partner, unknown := must(pki.Open(t.TempDir())), must(pki.Open(t.TempDir()))
	c := servertest.Start(t, withFlags("--client-ca-file="+saved(t, string(partner.CA.PEM()))))
	userCalled(t, c, "ann", "dev").is("ann dev system:authenticated")
	holderOf(t, c, must(partner.CA.IssueClient("bob"))).is("bob system:authenticated")
	holderOf(t, c, must(unknown.CA.IssueClient("eve", "system:masters"))).gets("401 GET /api\n401 GET /readyz")
	holderOf(t, c, must(c.PKI().CA.IssueServing("eve", []string{"eve"}, nil))).gets("401 GET /api")

	key := newKey()
	brief := holderOf(t, c, pki.Pair{KeyPEM: must(keyutil.MarshalPrivateKeyToPEM(key)), CertPEM: must(c.PKI().CA.Sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "cinderella"}, NotAfter: time.Now().Add(4 * time.Second), ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, key.Public()))})
	if began := time.Now(); brief.try("200 GET /api") != nil && time.Since(began) < 2*time.Second {
		t.Error("a certificate was refused before it expired")
	}
	brief.eventuallyGets("401 GET /api") // on the connection that it already has
}

func TestOnlyTheFrontProxyNamesUsersInHeaders(t *testing.T) {
	t.Parallel()
	c := servertest.Start(t)
	headers := []string{"X-Remote-User", "ann", "X-Remote-Group", "dev"}
	proxy := holderOf(t, c, must(c.PKI().FrontProxyCA.IssueClient("front-proxy-client")))
	proxy.with(headers...).is("ann dev system:authenticated")
	proxy.gets("401 GET /api")
	holderOf(t, c, must(c.PKI().FrontProxyCA.IssueClient("other", "system:masters"))).with(headers...).gets("401 GET /api")
	userCalled(t, c, "front-proxy-client").with(headers...).is("front-proxy-client system:authenticated")

	published := decoded[corev1.ConfigMap](callerOf(t, c.Config).do("GET /api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication")).Data
	same(t, string(c.PKI().FrontProxyCA.PEM()), published["requestheader-client-ca-file"])
	same(t, `["front-proxy-client"]`, published["requestheader-allowed-names"])
}

func TestTokenFileAndBootstrapTokens(t *testing.T) {
	t.Parallel()
	c := servertest.Start(t, withFlags("--token-auth-file="+saved(t, "first,ann,1,\"dev,ops\"\nsecond,bob,2\n")))
	bearerOf(t, c, "first").is("ann dev ops system:authenticated")
	bearerOf(t, c, "second").is("bob system:authenticated")
	bearerOf(t, c, "third").gets("401 GET /api")

	admin := callerOf(t, c.Config)
	const usable, secret = `usage-bootstrap-authentication: "true"`, "0123456789abcdef"
	add := func(namespace, id, data string) caller {
		admin.gets(fmt.Sprintf("201 POST /api/v1/namespaces/%s/secrets {metadata: {name: bootstrap-token-%s}, type: bootstrap.kubernetes.io/token, "+
			"stringData: {token-id: %[2]s, token-secret: %s, %s}}", namespace, id, secret, data))
		return bearerOf(t, c, id+"."+secret)
	}
	good := add("kube-system", "good00", usable+", auth-extra-groups: system:bootstrappers:edge")
	good.is("system:bootstrap:good00 system:bootstrappers system:bootstrappers:edge system:authenticated")
	bearerOf(t, c, "good00.0123456789abcdee").gets("401 GET /api")
	add("kube-system", "stale0", usable+`, expiration: "2001-01-01T00:00:00Z"`).gets("401 GET /api")
	add("kube-system", "signer", `usage-bootstrap-signing: "true"`).gets("401 GET /api")
	add("kube-system", "greedy", usable+", auth-extra-groups: system:masters").gets("401 GET /api")
	add("default", "astray", usable).gets("401 GET /api")
	admin.gets("200 DELETE /api/v1/namespaces/kube-system/secrets/bootstrap-token-good00")
	good.gets("401 GET /api")
}

// provider starts an OpenID provider, and returns a function that signs its tokens.
func provider(t *testing.T) (url, certificate string, sign func(changes map[string]any) string) {
	key := newKey()
	s, certificate, _ := remote(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if r.URL.Path == "/keys" {
			_ = json.NewEncoder(w).Encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: key.Public(), Use: "sig", Algorithm: "ES256"}}})
		} else {
			fmt.Fprintf(w, `{"issuer": "https://%s", "jwks_uri": "https://%[1]s/keys"}`, r.Host)
		}
	})
	return s.URL, certificate, func(changes map[string]any) string {
		claims := map[string]any{"iss": s.URL, "aud": "proa", "sub": "ann", "teams": []string{"dev"}, "org": "acme", "exp": time.Now().Add(time.Hour).Unix()}
		for name, value := range changes {
			claims[name] = value
		}
		if changes["forged"] != nil {
			return signed(jose.ES256, newKey(), claims)
		}
		return signed(jose.ES256, key, claims)
	}
}

func TestOIDC(t *testing.T) {
	t.Parallel()
	url, certificate, sign := provider(t)
	for want, flags := range map[string][]string{
		url + "#ann oidc:dev system:authenticated": {
			"--oidc-issuer-url=" + url, "--oidc-client-id=proa", "--oidc-ca-file=" + saved(t, certificate), "--oidc-signing-algs=ES256",
			"--oidc-groups-claim=teams", "--oidc-groups-prefix=oidc:", "--oidc-required-claim=org=acme",
		},
		"ann@acme dev system:authenticated": {"--authentication-config=" + saved(t, fmt.Sprintf(`
apiVersion: apiserver.config.k8s.io/v1
kind: AuthenticationConfiguration
jwt:
- issuer: {url: %q, audiences: [proa], certificateAuthority: %q}
  claimMappings: {username: {expression: "claims.sub + '@' + claims.org"}, groups: {claim: teams, prefix: ""}}
  claimValidationRules: [{expression: "claims.org == 'acme'", message: another organization}]
`, url, certificate))},
	} {
		c := servertest.Start(t, withFlags(flags...))
		ann := bearerOf(t, c, sign(nil))
		ann.eventuallyGets("200 GET /api")
		ann.is(want)
		for _, wrong := range []map[string]any{{"aud": "other"}, {"org": "evil"}, {"exp": 1}, {"iss": url + "/other"}, {"forged": true}} {
			if err := bearerOf(t, c, sign(wrong)).try("401 GET /api"); err != nil {
				t.Error(wrong, err)
			}
		}
	}
}

func TestTokenWebhook(t *testing.T) {
	t.Parallel()
	_, _, kubeconfig := remote(t, func(w http.ResponseWriter, r *http.Request) {
		var review authenticationv1.TokenReview
		_ = json.NewDecoder(r.Body).Decode(&review)
		review.Status = authenticationv1.TokenReviewStatus{Authenticated: strings.HasPrefix(review.Spec.Token, "known"), User: authenticationv1.UserInfo{Username: "ann"}}
		if review.Spec.Token == "known-elsewhere" {
			review.Status.Audiences = []string{"vault"}
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(review)
	})
	c := servertest.Start(t, withFlags("--authentication-token-webhook-config-file="+kubeconfig, "--authentication-token-webhook-version=v1"))
	bearerOf(t, c, "known").is("ann system:authenticated")
	bearerOf(t, c, "unknown").gets("401 GET /api")
	bearerOf(t, c, "known-elsewhere").gets("401 GET /api")
}

func TestImpersonation(t *testing.T) {
	t.Parallel()
	c := servertest.Start(t)
	admin, ann := callerOf(t, c.Config), userCalled(t, c, "ann")
	admin.with("Impersonate-User", "bob", "Impersonate-Group", "dev").is("bob dev system:authenticated")
	admin.with("Impersonate-User", "bob").gets("403 GET /api/v1/secrets")
	admin.with("Impersonate-Group", "dev").gets("400 GET /api")
	ann.with("Impersonate-User", "bob").gets("403 GET /api")
	admin.gets(`
		201 POST ~rbac/clusterroles {metadata: {name: as-bob}, rules: [{verbs: [impersonate], apiGroups: [""], resources: [users], resourceNames: [bob]}]}
		201 POST ~rbac/clusterrolebindings {metadata: {name: as-bob}, roleRef: {kind: ClusterRole, name: as-bob}, subjects: [{kind: User, name: ann}]}`)
	ann.with("Impersonate-User", "bob").is("bob system:authenticated")
	ann.with("Impersonate-User", "carol").gets("403 GET /api")
	ann.with("Impersonate-User", "bob", "Impersonate-Group", "system:masters").gets("403 GET /api")
}
