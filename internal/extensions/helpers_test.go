package extensions_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/jsonpath"
	"sigs.k8s.io/yaml"

	"proa.dev/proa/internal/pki"
	"proa.dev/proa/internal/server"
	"proa.dev/proa/internal/server/servertest"
)

const (
	crds        = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	apiServices = "/apis/apiregistration.k8s.io/v1/apiservices"
	widgetsCRD  = crds + "/widgets.example.com"
	widgets     = "/apis/example.com/v1/namespaces/default/widgets"
	widgetsV2   = "/apis/example.com/v2/namespaces/default/widgets"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func same[T any](t testing.TB, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}

// An api sends a cluster YAML, as its administrator.
type api struct {
	*servertest.Cluster
	t      testing.TB
	client *http.Client
}

func start(t testing.TB, options ...func(*server.Config)) api {
	if t, ok := t.(*testing.T); ok && len(options) == 0 {
		t.Parallel()
	}
	c := servertest.Start(t, options...)
	return api{c, t, must(rest.HTTPClientFor(c.Config))}
}

type answer struct {
	t      testing.TB
	code   int
	header http.Header
	body   string
}

// open starts a request. The method "MERGE" is a merge patch, and "APPLY" a server-side apply.
func (a api) open(method, path, body string, headers ...string) *http.Response {
	r := must(http.NewRequestWithContext(context.Background(), method, a.URL()+path, nil))
	r.Header.Set("Content-Type", "application/json")
	if media := map[string]string{"MERGE": "merge-patch+json", "APPLY": "apply-patch+yaml"}[method]; media != "" {
		r.Method = http.MethodPatch
		r.Header.Set("Content-Type", "application/"+media)
	}
	if body != "" {
		r.Body = io.NopCloser(strings.NewReader(string(must(yaml.YAMLToJSON([]byte(body))))))
	}
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	return must(a.client.Do(r))
}

func (a api) send(method, path, body string, headers ...string) answer {
	response := a.open(method, path, body, headers...)
	defer response.Body.Close()
	return answer{a.t, response.StatusCode, response.Header, string(must(io.ReadAll(response.Body)))}
}

// do is send for a request that must succeed.
func (a api) do(method, path, body string, headers ...string) answer {
	a.t.Helper()
	got := a.send(method, path, body, headers...)
	if got.code/100 != 2 {
		a.t.Fatalf("%s %s: %d %s", method, path, got.code, got.body)
	}
	return got
}

func (a api) get(path string, headers ...string) answer {
	a.t.Helper()
	return a.do("GET", path, "", headers...)
}

// await waits until a JSONPath template, run on what a path serves, gives want.
func (a api) await(path, template, want string) {
	a.t.Helper()
	servertest.Eventually(a.t, func() error {
		if got := a.send("GET", path, ""); got.at(template) != want {
			return fmt.Errorf("%s of %s is not %q: %s", template, path, want, got.body)
		}
		return nil
	})
}

func (a api) awaitGone(path string) {
	a.t.Helper()
	a.await(path, "{.code}", "404")
}

func (r answer) at(template string) string {
	var content any
	var out strings.Builder
	path := jsonpath.New("").AllowMissingKeys(true)
	if json.Unmarshal([]byte(r.body), &content) != nil || path.Parse(template) != nil || path.Execute(&out, content) != nil {
		return "unreadable: " + r.body
	}
	return out.String()
}

func (r answer) has(template, want string) answer {
	r.t.Helper()
	same(r.t, want, r.at(template))
	return r
}

func (r answer) refused(code int, words string) {
	r.t.Helper()
	if r.code != code || !strings.Contains(r.at("{.message}"), words) {
		r.t.Errorf("want %d with %q, got %d %s", code, words, r.code, r.body)
	}
}

func (r answer) warns(want ...string) {
	r.t.Helper()
	headers, _ := utilnet.ParseWarningHeaders(r.header["Warning"])
	var got []string
	for _, header := range headers {
		got = append(got, header.Text)
	}
	same(r.t, want, got)
}

func condition(sort string) string {
	return fmt.Sprintf(`{.status.conditions[?(@.type==%q)].status} {.status.conditions[?(@.type==%[1]q)].reason}`, sort)
}

// definition returns a CRD in example.com. spec is more of it, in flow style.
func definition(plural, names, spec string) string {
	return fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %s.example.com},
		spec: {group: example.com, scope: Namespaced, names: {plural: %[1]s, %s}, %s}}`, plural, names, spec)
}

// version returns a version whose objects have a spec with these properties.
func version(head, properties string) string {
	return fmt.Sprintf(`{%s, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {%s}}}}}}`, head, properties)
}

const stored = "name: v1, served: true, storage: true"

func (a api) define(versions ...string) answer {
	a.t.Helper()
	return a.do("APPLY", widgetsCRD+"?fieldManager=test", definition("widgets", "kind: Widget", "versions: ["+strings.Join(versions, ", ")+"]"))
}

func widget(name, rest string) string {
	return fmt.Sprintf(`{apiVersion: example.com/v1, kind: Widget, metadata: {name: %s}, %s}`, name, rest)
}

// backend serves handler as the Service default/backend, with a certificate from an authority of
// its own. Endpoints may not be on loopback, so the Service is an ExternalName.
func (a api) backend(handler http.Handler) (_ *httptest.Server, service, caBundle string) {
	ca := must(pki.Open(filepath.Join(a.t.TempDir(), "pki"))).CA
	s := httptest.NewUnstartedServer(handler)
	s.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	s.TLS = &tls.Config{
		Certificates: []tls.Certificate{must(must(ca.IssueServing("backend", []string{"backend.default.svc"}, nil)).TLS())},
		ClientAuth:   tls.VerifyClientCertIfGiven, ClientCAs: a.PKI().FrontProxyCA.Pool(),
	}
	s.StartTLS()
	a.t.Cleanup(s.Close)
	a.do("POST", "/api/v1/namespaces/default/services", `{metadata: {name: backend}, spec: {type: ExternalName, externalName: localhost}}`)
	return s, fmt.Sprintf("{namespace: default, name: backend, port: %d}", s.Listener.Addr().(*net.TCPAddr).Port), string(must(json.Marshal(ca.PEM())))
}
