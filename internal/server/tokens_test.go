package server_test

import (
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/keyutil"

	"proa.dev/proa/internal/server"
	"proa.dev/proa/internal/server/servertest"
)

const robot = "system:serviceaccount:default:robot system:serviceaccounts system:serviceaccounts:default system:authenticated"

func withRobot(t *testing.T, options ...func(*server.Config)) (*servertest.Cluster, caller) {
	c := servertest.Start(t, options...)
	admin := callerOf(t, c.Config)
	admin.gets("201 POST ~default/serviceaccounts {metadata: {name: robot}}")
	return c, admin
}

func (c caller) token(spec string) string {
	c.t.Helper()
	got := c.do("POST ~default/serviceaccounts/robot/token {spec: {" + spec + "}}")
	if got.code != 201 {
		c.t.Fatal(got.body)
	}
	return decoded[authenticationv1.TokenRequest](got).Status.Token
}

func claimsOf(token string) (claims map[string]any) {
	_ = must(jwt.ParseSigned(token, []jose.SignatureAlgorithm{jose.ES256})).UnsafeClaimsWithoutVerification(&claims)
	return claims
}

func TestTokensDieWithTheirObjects(t *testing.T) {
	t.Parallel()
	c, admin := withRobot(t)
	for kind, object := range map[string][2]string{
		"Pod":    {"~default/pods", ", spec: {serviceAccountName: robot, containers: [{name: c, image: i}]}"},
		"Secret": {"~default/secrets", ""},
		"Node":   {"/api/v1/nodes", ""},
	} {
		create := fmt.Sprintf("201 POST %s {metadata: {name: x}%s}", object[0], object[1])
		admin.gets(create)
		holder := bearerOf(t, c, admin.token("boundObjectRef: {apiVersion: v1, name: x, kind: "+kind+"}"))
		holder.is(robot)
		admin.gets("200 DELETE " + object[0] + "/x?gracePeriodSeconds=0")
		holder.gets("401 GET /api")
		admin.gets(create)
		holder.gets("401 GET /api") // a namesake is another object
	}
	admin.gets(`
		201 POST ~default/serviceaccounts {metadata: {name: other}}
		400 POST ~default/serviceaccounts/other/token {spec: {boundObjectRef: {apiVersion: v1, kind: Pod, name: x}}}
		404 POST ~default/serviceaccounts/robot/token {spec: {boundObjectRef: {apiVersion: v1, kind: Pod, name: missing}}}
		409 POST ~default/serviceaccounts/robot/token {spec: {boundObjectRef: {apiVersion: v1, kind: Pod, name: x, uid: old}}}
		400 POST ~default/serviceaccounts/robot/token {spec: {boundObjectRef: {apiVersion: v1, kind: ConfigMap, name: x}}}`)
	holder := bearerOf(t, c, admin.token(""))
	holder.gets("200 GET /api\n403 GET ~default/secrets\n403 POST ~default/serviceaccounts/other/token {}")
	admin.gets("200 DELETE ~default/serviceaccounts/robot\n201 POST ~default/serviceaccounts {metadata: {name: robot}}")
	holder.gets("401 GET /api")
}

func TestTokensAreForOneAudienceAndTime(t *testing.T) {
	t.Parallel()
	c, admin := withRobot(t, withFlags("--api-audiences=api", "--service-account-max-token-expiration=2h"))
	forVault := admin.token("audiences: [vault], expirationSeconds: 100000")
	bearerOf(t, c, forVault).gets("401 GET /api")
	same(t, 7200, claimsOf(forVault)["exp"].(float64)-claimsOf(forVault)["iat"].(float64))
	for audiences, want := range map[string]bool{"[vault]": true, "[other, vault]": true, "[other]": false, "[]": false} {
		review := decoded[authenticationv1.TokenReview](admin.do(fmt.Sprintf("POST ~authn/tokenreviews {spec: {token: %s, audiences: %s}}", forVault, audiences)))
		if review.Status.Authenticated != want || strings.Contains(review.Status.Error, forVault) {
			t.Errorf("for %s the review says %+v", audiences, review.Status)
		}
	}
	userCalled(t, c, "ann").gets("403 POST ~authn/tokenreviews {spec: {token: x}}")

	genuine, key := admin.token(""), c.PKI().ServiceAccountKey
	changed := func(name string, value any) map[string]any {
		claims := claimsOf(genuine)
		claims[name] = value
		return claims
	}
	bearerOf(t, c, signed(jose.ES256, key, claimsOf(genuine))).is(robot)
	for fault, token := range map[string]string{
		"expired":        signed(jose.ES256, key, changed("exp", time.Now().Add(-time.Hour).Unix())),
		"endless":        signed(jose.ES256, key, changed("exp", nil)),
		"early":          signed(jose.ES256, key, changed("nbf", time.Now().Add(time.Hour).Unix())),
		"another issuer": signed(jose.ES256, key, changed("iss", "https://other")),
		"another key":    signed(jose.ES256, newKey(), claimsOf(genuine)),
		"symmetric":      signed(jose.HS256, make([]byte, 32), claimsOf(genuine)),
		"unsigned":       "eyJhbGciOiJub25lIn0." + strings.Split(genuine, ".")[1] + ".",
	} {
		if err := bearerOf(t, c, token).try("401 GET /api"); err != nil {
			t.Error(fault, err)
		}
	}
}

func TestOnlyAMountedTokenIsExtended(t *testing.T) {
	t.Parallel()
	_, admin := withRobot(t)
	admin.gets("201 POST ~default/pods {metadata: {name: x}, spec: {serviceAccountName: robot, containers: [{name: c, image: i}]}}")
	const bound = ", boundObjectRef: {apiVersion: v1, kind: Pod, name: x}"
	for spec, want := range map[string]float64{bound: 365 * 24 * 3600, "": 3607, bound + ", audiences: [vault]": 3607} {
		claims := claimsOf(admin.token("expirationSeconds: 3607" + spec))
		same(t, want, claims["exp"].(float64)-claims["iat"].(float64))
	}
}

func TestSigningKeysRotate(t *testing.T) {
	t.Parallel()
	c, admin := withRobot(t)
	old, dataDir := admin.token(""), "--data-dir="+c.DataDir
	oldKey := "--service-account-key-file=" + saved(t, string(must(keyutil.MarshalPrivateKeyToPEM(c.PKI().ServiceAccountKey))))
	newKey := "--service-account-signing-key-file=" + saved(t, string(must(keyutil.MarshalPrivateKeyToPEM(must(rsa.GenerateKey(rand.Reader, 2048))))))
	c.Stop()

	c = servertest.Start(t, withFlags(dataDir, newKey, oldKey))
	bearerOf(t, c, old).is(robot)
	fresh := callerOf(t, c.Config).token("")
	holder := bearerOf(t, c, fresh)
	discovery := decoded[map[string]any](holder.do("GET /.well-known/openid-configuration"))
	same[any](t, []any{"ES256", "RS256"}, discovery["id_token_signing_alg_values_supported"])
	keys := decoded[jose.JSONWebKeySet](holder.do("GET /openid/v1/jwks"))
	for _, token := range []string{old, fresh} {
		var claims jwt.Claims
		check(t, must(jwt.ParseSigned(token, []jose.SignatureAlgorithm{jose.ES256, jose.RS256})).Claims(keys, &claims))
		same[any](t, claims.Issuer, discovery["issuer"])
	}
	for _, key := range keys.Keys {
		same(t, true, key.IsPublic())
	}
	c.Stop()

	c = servertest.Start(t, withFlags(dataDir, newKey))
	bearerOf(t, c, old).gets("401 GET /api")
	bearerOf(t, c, fresh).is(robot)
}

func TestATokenInASecretLastsAsLongAsTheSecret(t *testing.T) {
	t.Parallel()
	c, admin := withRobot(t)
	filled := func(name string) (token string) {
		admin.gets("201 POST ~default/secrets {metadata: {name: " + name + ", annotations: {kubernetes.io/service-account.name: robot}}, type: kubernetes.io/service-account-token}")
		servertest.Eventually(t, func() error {
			if token = string(decoded[corev1.Secret](admin.do("GET ~default/secrets/" + name)).Data["token"]); token == "" {
				return errors.New("the Secret has no token")
			}
			return nil
		})
		return token
	}
	first, second := bearerOf(t, c, filled("first")), bearerOf(t, c, filled("second"))
	first.is(robot)
	admin.gets("200 DELETE ~default/secrets/first")
	filled("first")
	first.gets("401 GET /api")
	second.is(robot)
	admin.gets("200 DELETE ~default/serviceaccounts/robot")
	second.gets("401 GET /api")
	admin.eventuallyGets("404 GET ~default/secrets/second")
}
