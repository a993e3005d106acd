package extensions_test

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"proa.dev/proa/internal/extensions/services"
	"proa.dev/proa/internal/kinds"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/server/servertest"
	"proa.dev/proa/internal/store"
)

const (
	fish        = "/apis/sea.example.com/v1/namespaces/default/fish"
	fishService = apiServices + "/v1.sea.example.com"
	aggregated  = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
)

// sea is an aggregated server with legacy discovery and OpenAPI v2 alone.
func sea() *http.ServeMux {
	mux := http.NewServeMux()
	text := func(body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) }
	}
	mux.Handle("/apis/sea.example.com/v1", text(`{"kind": "APIResourceList", "groupVersion": "sea.example.com/v1", "resources": [
		{"name": "fish", "kind": "Fish", "namespaced": true, "verbs": ["get", "list", "delete"]}, {"name": "fish/talk", "kind": "Fish", "namespaced": true, "verbs": ["get"]}]}`))
	mux.Handle("/openapi/v2", text(`{"swagger": "2.0", "paths": {"/apis/sea.example.com/v1/fish": {}}, "definitions": {"Fish": {"description": "swims"}}}`))
	mux.Handle(fish+"/away", http.RedirectHandler("/elsewhere", http.StatusFound))
	mux.HandleFunc(fish+"/echo", func(w http.ResponseWriter, r *http.Request) {
		_ = json.NewEncoder(w).Encode(map[string]any{
			"peer": r.TLS.VerifiedChains[0][0].Subject.CommonName, "header": r.Header, "request": r.Method + " " + r.URL.RawQuery + " " + string(must(io.ReadAll(r.Body))),
		})
	})
	mux.HandleFunc(fish+"/nemo/talk", func(w http.ResponseWriter, r *http.Request) {
		conn, buffered, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: bubbles\r\n\r\n")
		line, _ := buffered.ReadString('\n')
		_, _ = io.WriteString(conn, r.Header.Get("X-Remote-User")+" said "+line)
	})
	return mux
}

func (a api) register(spec string) {
	a.t.Helper()
	a.do("APPLY", fishService+"?fieldManager=test", `{apiVersion: apiregistration.k8s.io/v1, kind: APIService,
		spec: {group: sea.example.com, version: v1, groupPriorityMinimum: 17900, versionPriority: 1, `+spec+`}}`)
}

func (a api) aggregate(handler http.Handler) (stop func()) {
	backend, service, caBundle := a.backend(handler)
	a.register("service: " + service + ", caBundle: " + caBundle)
	a.await(fishService, condition("Available"), "True Passed")
	return backend.Close
}

func (a api) as(user string, groups ...string) api {
	config := a.As(a.t, user, groups...)
	config.NextProtos = []string{"http/1.1"}
	a.client = must(rest.HTTPClientFor(config))
	return a
}

func TestAggregatedRequestsCarryOnlyTheCallersIdentity(t *testing.T) {
	a := start(t)
	a.aggregate(sea())
	a.as("stranger").send("GET", fish+"/echo", "").refused(403, "stranger")

	ann := a.as("ann", "system:masters")
	ann.do("PUT", fish+"/echo?deep=1", "{a: 1}",
		"X-Remote-User", "root", "X-Remote-Group", "gods", "X-Remote-Uid", "0", "X-Remote-Extra-Scope", "all", "Authorization", "Basic c2VjcmV0",
		"Connection", "X-Remote-Group", "Sec-WebSocket-Protocol", "base64url.bearer.authorization.k8s.io.c2VjcmV0,chat").
		has("{.peer} {.request}", `front-proxy-client PUT deep=1 {"a":1}`).
		has("{.header.X-Remote-User}{.header.X-Remote-Group}", `["ann"]["system:masters","system:authenticated"]`).
		has("{.header.X-Remote-Uid}{.header.X-Remote-Extra-Scope}{.header.Authorization}{.header.Sec-Websocket-Protocol}", `["chat"]`)
	ann.get(fish+"/echo", "Impersonate-User", "bob", "Impersonate-Group", "system:masters").has("{.header.X-Remote-User}{.header.Impersonate-User}", `["bob"]`)
	ann.send("GET", fish+"/away", "").refused(503, "unavailable")

	upgraded := ann.open("GET", fish+"/nemo/talk", "", "Connection", "Upgrade", "Upgrade", "bubbles")
	defer upgraded.Body.Close()
	same(t, http.StatusSwitchingProtocols, upgraded.StatusCode)
	must(io.WriteString(upgraded.Body.(io.Writer), "hello\n"))
	same(t, "ann said hello\n", must(bufio.NewReader(upgraded.Body).ReadString('\n')))
}

func TestAggregatedDiscoveryFollowsTheServer(t *testing.T) {
	a := start(t)
	stop := a.aggregate(sea())
	const described = "{.items[1].metadata.name} {.items[1].versions[0].freshness} {.items[1].versions[0].resources[*].subresources[*].subresource}"
	a.get("/apis", "Accept", aggregated).has(described, "sea.example.com Current talk")
	a.get("/apis").has("{.groups[0:3].name}", "apiregistration.k8s.io sea.example.com apps")
	a.get("/apis/sea.example.com").has("{.preferredVersion.version}", "v1")
	a.get("/apis/sea.example.com/v1").has("{.resources[0].kind}", "Fish")
	a.get("/openapi/v2").has("{.definitions.Fish.description}", "swims")
	a.get("/openapi/v3/apis/sea.example.com/v1").has("{.components.schemas.Fish.description}", "swims")

	stop()
	a.send("GET", fish+"/echo", "").refused(503, "v1.sea.example.com")
	a.do("MERGE", "/api/v1/namespaces/default/services/backend", `{metadata: {labels: {check: now}}}`)
	a.await(fishService, condition("Available"), "False FailedDiscoveryCheck")
	a.get("/apis", "Accept", aggregated).has(described, "sea.example.com Stale talk")

	a.do("DELETE", fishService, "")
	same(t, 404, a.send("GET", fish+"/echo", "").code)
	a.get("/apis").has("{.groups[1].name}", "apps")
}

func TestANamespaceWaitsForItsAggregatedObjects(t *testing.T) {
	a := start(t)
	const pond, inPond = "/api/v1/namespaces/pond", "/apis/sea.example.com/v1/namespaces/pond/fish"
	var deleted, released atomic.Bool
	mux := sea()
	mux.HandleFunc("DELETE "+inPond+"/nemo", func(http.ResponseWriter, *http.Request) { deleted.Store(true) })
	mux.HandleFunc("GET "+inPond, func(w http.ResponseWriter, _ *http.Request) {
		if released.Load() {
			_, _ = io.WriteString(w, `{"items": []}`)
		} else {
			_, _ = io.WriteString(w, `{"items": [{"metadata": {"name": "nemo"}}]}`)
		}
	})
	a.aggregate(mux)
	a.do("POST", "/api/v1/namespaces", `{metadata: {name: pond}}`)
	a.do("DELETE", pond, "")
	a.await(pond, condition("NamespaceDeletionContentFailure"), "True ContentDeletionFailed")
	servertest.Eventually(t, func() error {
		if !deleted.Load() {
			return errors.New("the fish was not deleted")
		}
		return nil
	})
	a.get(pond)
	released.Store(true)
	a.awaitGone(pond)
}

func TestAggregatedServersMustProveThemselves(t *testing.T) {
	a := start(t)
	a.register("service: {namespace: default, name: absent}")
	a.await(fishService, condition("Available"), "False ServiceNotFound")
	_, service, _ := a.backend(sea())
	a.register("service: " + service + ", caBundle: " + string(must(json.Marshal(a.PKI().CA.PEM()))))
	a.send("GET", fish+"/echo", "").refused(503, "unavailable")
	a.await(fishService, condition("Available"), "False FailedDiscoveryCheck")
	a.register("service: " + service + ", insecureSkipTLSVerify: true")
	a.await(fishService, condition("Available"), "True Passed")
	a.get(fish + "/echo")
}

func TestBuiltInGroupsAreRegisteredAndStayLocal(t *testing.T) {
	a := start(t)
	for gv := range strings.FieldsSeq("v1 " + a.get("/apis").at("{.groups[1:].versions[*].groupVersion}")) {
		parsed := must(schema.ParseGroupVersion(gv))
		name := parsed.Version + "." + parsed.Group
		if parsed.Group == "metrics.k8s.io" { // the name is left free, for a user's metrics server to take the group over
			a.send("GET", apiServices+"/"+name, "").refused(404, "not found")
			continue
		}
		a.await(apiServices+"/"+name, condition("Available"), "True Local")
		if priority := a.get(apiServices + "/" + name).at("{.spec.groupPriorityMinimum}"); len(priority) < len("10000") {
			t.Errorf("%s has priority %s, as a custom resource would; add it to builtInPriorities", name, priority)
		}
	}
	a.send("MERGE", apiServices+"/v1.apps", `{spec: {service: {namespace: default, name: backend}}}`).refused(422, "spec.service")
}

func TestServicesResolveToReadyEndpoints(t *testing.T) {
	named := func(name, service string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: "ns", Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: service}}
	}
	ports := corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "tls", Port: 443, Protocol: "TCP"}, {Name: "web", Port: 80, Protocol: "TCP"}}}
	builtIn, objects := registry.Schema(kinds.BuiltIn(kinds.Config{})), map[store.Key]store.Object{}
	for _, obj := range []store.Object{
		&corev1.Service{ObjectMeta: named("hook", ""), Spec: ports}, &corev1.Service{ObjectMeta: named("bare", ""), Spec: ports},
		&discoveryv1.EndpointSlice{
			ObjectMeta: named("hook-1", "hook"), Ports: []discoveryv1.EndpointPort{{Name: new("tls"), Port: new(int32(8443))}},
			Endpoints: []discoveryv1.Endpoint{{Addresses: []string{"fd00::1"}}, {Addresses: []string{"fd00::2"}, Conditions: discoveryv1.EndpointConditions{Ready: new(false)}}},
		},
	} {
		key, _ := builtIn.KeyOf(obj)
		objects[key] = obj
	}
	view := must(store.SnapshotOf(builtIn, objects))
	for _, c := range []struct {
		name string
		port int32
		want string
	}{{"hook", 443, "[[fd00::1]:8443]"}, {"hook", 80, "MissingEndpoints"}, {"hook", 81, "ServicePortError"}, {"bare", 443, "EndpointsNotFound"}, {"none", 443, "ServiceNotFound"}} {
		addresses, err := services.Addresses(view, "ns", c.name, c.port)
		got := fmt.Sprint(addresses)
		if unreachable, ok := errors.AsType[*services.Unreachable](err); ok {
			got = unreachable.Reason
		}
		same(t, c.want, got)
	}
}
