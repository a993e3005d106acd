package server_test

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/client-go/rest"

	"proa.dev/proa/internal/server"
	"proa.dev/proa/internal/server/servertest"
)

func withFlags(args ...string) func(*server.Config) {
	return func(c *server.Config) {
		flags := pflag.NewFlagSet("proa", pflag.PanicOnError)
		c.AddFlags(flags)
		_ = flags.Parse(args)
	}
}

// saved returns the path of a file as an editor on Windows would save it.
func saved(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(path, []byte("\ufeff"+strings.ReplaceAll(text, "\n", "\r\n")), 0o600))
	return path
}

// A caller sends requests with one set of credentials.
type caller struct {
	t       *testing.T
	url     string
	client  *http.Client
	headers []string // names and values
}

func callerOf(t *testing.T, config *rest.Config) caller {
	return caller{t: t, url: config.Host, client: must(rest.HTTPClientFor(config))}
}

func userCalled(t *testing.T, c *servertest.Cluster, name string, groups ...string) caller {
	return callerOf(t, c.As(t, name, groups...))
}

func stranger(t *testing.T, c *servertest.Cluster) caller {
	return callerOf(t, rest.AnonymousClientConfig(c.Config))
}

func bearerOf(t *testing.T, c *servertest.Cluster, token string) caller {
	return stranger(t, c).with("Authorization", "Bearer "+token)
}

func (c caller) with(headers ...string) caller {
	c.headers = append(headers, c.headers...)
	return c
}

// do sends "METHOD PATH BODY". The body is YAML, or a merge patch. ~rbac and the like stand for API groups.
func (c caller) do(line string) answer {
	parts := append(strings.SplitN(strings.Join(strings.Fields(line), " "), " ", 3), "")
	path := strings.NewReplacer(
		"~rbac", "/apis/rbac.authorization.k8s.io/v1", "~authn", "/apis/authentication.k8s.io/v1", "~authz", "/apis/authorization.k8s.io/v1",
		"~flow", "/apis/flowcontrol.apiserver.k8s.io/v1", "~default", "/api/v1/namespaces/default",
	).Replace(parts[1])
	r := must(http.NewRequest(parts[0], c.url+path, strings.NewReader(parts[2])))
	if r.Header.Set("Content-Type", "application/yaml"); r.Method == http.MethodPatch {
		r.Header.Set("Content-Type", "application/merge-patch+json")
	}
	for i := 0; i < len(c.headers); i += 2 {
		r.Header.Add(c.headers[i], c.headers[i+1])
	}
	response := must(c.client.Do(r))
	defer response.Body.Close()
	return answer{response.StatusCode, response.Header, string(must(io.ReadAll(response.Body)))}
}

func (c caller) try(line string) error {
	code, request, _ := strings.Cut(strings.TrimSpace(line), " ")
	if got := c.do(request); strconv.Itoa(got.code) != code {
		return fmt.Errorf("%s: got %d %.400s", strings.TrimSpace(line), got.code, got.body)
	}
	return nil
}

// gets runs a script whose lines are a status code and the request that must get it.
func (c caller) gets(script string) {
	c.t.Helper()
	for line := range strings.Lines(strings.TrimSpace(script)) {
		if err := c.try(line); err != nil {
			c.t.Error(err)
		}
	}
}

func (c caller) eventuallyGets(line string) {
	c.t.Helper()
	servertest.Eventually(c.t, func() error { return c.try(line) })
}

func decoded[T any](a answer) (value T) {
	if err := json.Unmarshal([]byte(a.body), &value); err != nil {
		panic(fmt.Sprint(err, " in ", a.code, " ", a.body))
	}
	return value
}

// is checks who the server takes the caller for.
func (c caller) is(userAndGroups string) {
	c.t.Helper()
	got := c.do("POST ~authn/selfsubjectreviews {}")
	if got.code != http.StatusCreated {
		c.t.Errorf("want to be %s, got %d %s", userAndGroups, got.code, got.body)
		return
	}
	who := decoded[authenticationv1.SelfSubjectReview](got).Status.UserInfo
	same(c.t, userAndGroups, strings.Join(append([]string{who.Username}, who.Groups...), " "))
}

// remote starts an HTTPS server, and returns its certificate and the path of a kubeconfig for it.
func remote(t *testing.T, handler http.HandlerFunc) (s *httptest.Server, certificate, kubeconfig string) {
	s = httptest.NewTLSServer(handler)
	t.Cleanup(s.Close)
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw})
	return s, string(authority), saved(t, fmt.Sprintf(`apiVersion: v1
kind: Config
clusters: [{name: c, cluster: {server: %q, certificate-authority-data: %s}}]
contexts: [{name: c, context: {cluster: c}}]
current-context: c
`, s.URL, must(json.Marshal(authority))))
}
