package server_test

import (
	"context"
	"encoding/base64"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"proa.dev/proa/internal/join"
	"proa.dev/proa/internal/server"
	"proa.dev/proa/internal/server/servertest"
)

// startForFuzzing keeps the server quiet, since nothing may log to f while a target runs.
func startForFuzzing(f *testing.F) *servertest.Cluster {
	return servertest.Start(f, func(c *server.Config) { c.Log = slog.New(slog.DiscardHandler) })
}

// tenantOf returns a client that may do anything to the ConfigMaps and pods of the default namespace, and no more.
func tenantOf(f *testing.F, c *servertest.Cluster) *http.Client {
	meta, rbac := metav1.ObjectMeta{Name: "tenant"}, c.Client.RbacV1()
	must(rbac.Roles("default").Create(f.Context(), &rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{
		{Verbs: []string{"*"}, APIGroups: []string{""}, Resources: []string{"configmaps", "pods", "pods/log", "pods/exec"}},
	}}, metav1.CreateOptions{}))
	must(rbac.RoleBindings("default").Create(f.Context(), &rbacv1.RoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "tenant"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: "tenant"}},
	}, metav1.CreateOptions{}))
	client := must(rest.HTTPClientFor(c.As(f, "tenant")))
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return client
}

// FuzzRequest wants every path and option to get an answer that is no fault of the server's. The router and the
// authorizer must also read them alike, or the tenant could reach another namespace.
func FuzzRequest(f *testing.F) {
	const own, other = "api/v1/namespaces/default/configmaps", "api/v1/namespaces/kube-system/configmaps"
	methods := []string{http.MethodGet, http.MethodDelete, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodHead}
	for _, target := range []string{
		own + "/a", own + "?limit=1&continue=eyJhZnRlciI6Ii8ifQ", own + "?labelSelector=a+in+(b),!c&fieldSelector=metadata.name%3Da",
		own + "?fieldSelector=metadata.namespace%3Dkube-system", own + "?watch=1&sendInitialEvents=true&timeoutSeconds=-1",
		own + "?resourceVersion=1&resourceVersionMatch=Exact&limit=-9", own + "?dryRun=All&gracePeriodSeconds=x&timeout=1y",
		own + "/../../kube-system/configmaps/a", own + "/..%2F..%2Fkube-system%2Fconfigmaps%2Fa", own + "//a/", own + "/%00%ff",
		other, "api/v1/watch/namespaces/default/configmaps/a", "api/v1/configmaps?fieldSelector=metadata.namespace%3Ddefault",
		"api/v1/namespaces/default/pods/a/log?tailLines=-1", "api/v1/watch", "apis//", "openapi/v3/apis/%ff?hash=1", "readyz?exclude=%0a",
	} {
		f.Add(uint8(0), target)
		f.Add(uint8(1), target)
	}
	c := startForFuzzing(f)
	tenant, theirs := tenantOf(f, c), c.Client.CoreV1().ConfigMaps("kube-system")
	hidden := must(theirs.Create(f.Context(), configMap("a"), metav1.CreateOptions{}))
	f.Fuzz(func(t *testing.T, method uint8, target string) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		r, err := http.NewRequestWithContext(ctx, methods[int(method)%len(methods)], c.URL()+"/"+target, nil)
		if err != nil {
			t.Skip("no client can send this")
		}
		_, _ = c.Client.CoreV1().ConfigMaps("default").Create(ctx, configMap("a"), metav1.CreateOptions{}) // it may be there still
		response, err := tenant.Do(r)
		check(t, err)
		defer response.Body.Close()
		if response.StatusCode == http.StatusOK {
			time.AfterFunc(20*time.Millisecond, cancel) // a watch has no end
		}
		body, _ := io.ReadAll(response.Body)
		if code := response.StatusCode; code >= 500 && code != http.StatusGatewayTimeout || strings.Contains(string(body), string(hidden.UID)) {
			t.Errorf("%s got %d %s", r.Method, code, body)
		}
		if now, err := theirs.Get(t.Context(), "a", metav1.GetOptions{}); err != nil || now.ResourceVersion != hidden.ResourceVersion {
			t.Errorf("%s left another's ConfigMap as %v, %v", r.Method, now, err)
		}
	})
}

// spliced replaces cut bytes of a token. Tokens differ with each server, so a fuzzer's input is an edit to one.
func spliced(token string, at, cut uint16, text string) string {
	from := int(at) % (len(token) + 1)
	return token[:from] + text + token[min(from+int(cut), len(token)):]
}

func addSplices(f *testing.F) {
	for _, at := range []uint16{0, 6, 7, 22, 23, 24, 87, 88, 300} {
		f.Add(at, uint16(1), "")
		f.Add(at, uint16(1), "A")
		f.Add(at, uint16(0), ".\n")
		f.Add(at, uint16(9999), "")
	}
}

// meaning returns the bytes that a token stands for. Base64 can spell the same ones in several ways.
func meaning(token string) string {
	parts := strings.Split(token, ".")
	for i, part := range parts {
		if data, err := base64.RawURLEncoding.DecodeString(part); err == nil && len(parts) == 3 {
			parts[i] = string(data)
		}
	}
	return strings.Join(parts, ".")
}

// FuzzBearerToken wants a bootstrap or service account token to work as issued, and not once it is changed.
func FuzzBearerToken(f *testing.F) {
	addSplices(f)
	f.Add(uint16(0), uint16(0), "")
	c := startForFuzzing(f)
	accounts, joining := c.Client.CoreV1().ServiceAccounts("default"), must(join.CreateToken(f.Context(), c.Config, time.Hour))
	must(accounts.Create(f.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "robot"}}, metav1.CreateOptions{}))
	account := must(accounts.CreateToken(f.Context(), "robot", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})).Status.Token
	f.Fuzz(func(t *testing.T, at, cut uint16, text string) {
		for _, issued := range []string{joining[:strings.LastIndex(joining, ".")], account} {
			token := spliced(issued, at, cut, text)
			if token == "" {
				continue
			}
			review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}
			review, err := c.Client.AuthenticationV1().TokenReviews().Create(t.Context(), review, metav1.CreateOptions{})
			check(t, err)
			if accepted := review.Status.Authenticated; accepted && meaning(token) != meaning(issued) || !accepted && token == issued {
				t.Errorf("%q was issued, and %q got %+v", issued, token, review.Status)
			}
		}
	})
}

// FuzzJoinToken wants a changed token to be refused, in words that name it and keep its secret, with no CA trusted.
func FuzzJoinToken(f *testing.F) {
	addSplices(f)
	c := startForFuzzing(f)
	issued := must(join.CreateToken(f.Context(), c.Config, time.Hour))
	f.Fuzz(func(t *testing.T, at, cut uint16, text string) {
		config := newJoiner(t, c, "machine", "192.0.2.7").Config
		if config.Token = spliced(issued, at, cut, text); config.Token == issued {
			t.Skip("it is unchanged")
		}
		_, ofNode := join.Join(t.Context(), config)
		for _, err := range []error{ofNode, join.FetchKeys(t.Context(), config.Server, config.Token, config.Dir+"/keys")} {
			if err == nil || !strings.Contains(err.Error(), "token") || strings.Contains(err.Error(), strings.Split(issued, ".")[1]) {
				t.Errorf("%q got %v", config.Token, err)
			}
		}
		for _, name := range []string{"ca.crt", "client.pem", "keys"} {
			if _, err := os.Stat(config.Dir + "/" + name); !errors.Is(err, os.ErrNotExist) {
				t.Errorf("%q left %s", config.Token, name)
			}
		}
	})
}
