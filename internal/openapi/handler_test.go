package openapi

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/openapi3"
	"k8s.io/client-go/rest"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/util/proto"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

var (
	allVerbs = []string{"create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"}
	apps     = schema.GroupVersion{Group: "apps", Version: "v1"}
	example  = schema.GroupVersion{Group: "example.com", Version: "v1"}
	builtin  = []Resource{
		{Version: "v1", Plural: "pods", Kind: "Pod", Namespaced: true, Verbs: allVerbs, Subresources: []Subresource{
			{Name: "status", Verbs: []string{"get", "patch", "update"}},
			{Name: "log", Verbs: []string{"get"}},
			{Name: "exec", Kind: schema.GroupVersionKind{Version: "v1", Kind: "PodExecOptions"}, Verbs: []string{"create", "get"}},
		}},
		{Group: "apps", Version: "v1", Plural: "deployments", Kind: "Deployment", Namespaced: true, Verbs: allVerbs, Subresources: []Subresource{
			{Name: "scale", Kind: schema.GroupVersionKind{Group: "autoscaling", Version: "v1", Kind: "Scale"}, Verbs: []string{"get", "patch", "update"}},
		}},
		{Group: "apiextensions.k8s.io", Version: "v1", Plural: "customresourcedefinitions", Kind: "CustomResourceDefinition", Verbs: allVerbs},
		{Group: "apiregistration.k8s.io", Version: "v1", Plural: "apiservices", Kind: "APIService", Verbs: allVerbs},
	}
)

func extension(kind string, fault *error) Extension {
	path := "/apis/example.com/v1/" + kind
	return Extension{
		GroupVersion: example, ID: kind,
		V2: func() (*spec.Swagger, error) {
			return &spec.Swagger{SwaggerProps: spec.SwaggerProps{
				Paths:       &spec.Paths{Paths: map[string]spec.PathItem{path: {}, "/api/v1/intruder": {}}},
				Definitions: spec.Definitions{kind: *spec.StringProperty(), "io.k8s.api.core.v1.Pod": *spec.StringProperty()},
			}}, *fault
		},
		V3: func() (*spec3.OpenAPI, error) {
			return &spec3.OpenAPI{
				Paths:      &spec3.Paths{Paths: map[string]*spec3.Path{path: {}}},
				Components: &spec3.Components{Schemas: map[string]*spec.Schema{kind: spec.StringProperty()}},
			}, *fault
		},
	}
}

func TestClientsReadTheDocuments(t *testing.T) {
	server := httptest.NewServer(NewHandler(builtin, func() []Extension {
		return []Extension{extension("Widget", new(error)), extension("Gadget", new(error))}
	}))
	defer server.Close()
	client := discovery.NewDiscoveryClientForConfigOrDie(&rest.Config{Host: server.URL})

	swagger := must(client.OpenAPISchema())
	models := must(proto.NewOpenAPIData(swagger)) // fails on a dangling reference
	if _, isObject := models.LookupModel("io.k8s.api.core.v1.Pod").(*proto.Kind); !isObject || models.LookupModel("Widget") == nil {
		t.Errorf("v2 should have the built-in Pod and the extension's Widget: %v", models.ListModels())
	}
	for _, path := range swagger.GetPaths().GetPath() {
		if path.GetName() == "/api/v1/intruder" {
			t.Error("an extension described a path outside its group")
		}
	}

	root := openapi3.NewRoot(client.OpenAPIV3())
	if paths := must(root.GVSpec(example)).Paths.Paths; len(paths) != 2 {
		t.Errorf("two extensions share a group version, but its paths are %v", paths)
	}
	doc := must(root.GVSpec(apps))
	patch := doc.Paths.Paths["/apis/apps/v1/namespaces/{namespace}/deployments/{name}"].Patch
	var kind struct{ Group, Version, Kind string }
	if err := patch.Extensions.GetObject("x-kubernetes-group-version-kind", &kind); err != nil || schema.GroupVersionKind(kind) != apps.WithKind("Deployment") {
		t.Errorf("the patch operation is for %v: %v", kind, err)
	}
	validates := false
	for _, p := range patch.Parameters {
		validates = validates || p.Name == "fieldValidation" && p.In == "query"
	}
	if !validates || patch.RequestBody.Content["application/strategic-merge-patch+json"] == nil {
		t.Error("kubectl would find no server-side validation, or no strategic patch")
	}
	schemas := doc.Components.Schemas
	if key, _ := schemas["io.k8s.api.core.v1.PodSpec"].Properties["containers"].Extensions.GetString("x-kubernetes-patch-merge-key"); key != "name" {
		t.Errorf("containers merge by %q", key)
	}
	if schemas["io.k8s.api.autoscaling.v1.Scale"] == nil || schemas["io.k8s.api.core.v1.Pod"] != nil {
		t.Error("apps/v1 should define the types that it uses, and no others")
	}
}

func get(h http.Handler, url string, header ...string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(http.MethodGet, url, nil), httptest.NewRecorder()
	for i := 0; i < len(header); i += 2 {
		r.Header.Set(header[i], header[i+1])
	}
	h.ServeHTTP(w, r)
	return w
}

func TestCaching(t *testing.T) {
	const path = "/openapi/v3/apis/example.com/v1"
	var (
		fault  error
		builds atomic.Int32
	)
	widget := extension("Widget", &fault)
	build := widget.V3
	widget.V3 = func() (*spec3.OpenAPI, error) { builds.Add(1); return build() }
	h := NewHandler(builtin, func() []Extension { return []Extension{widget} })
	expect := func(w *httptest.ResponseRecorder, code int) *httptest.ResponseRecorder {
		t.Helper()
		if w.Code != code {
			t.Fatalf("got %d, want %d: %.200s", w.Code, code, w.Body)
		}
		return w
	}

	if index := get(h, "/openapi/v3").Body.String(); !strings.Contains(index, path+"?hash=") || builds.Load() != 0 {
		t.Errorf("after %d builds, the index is %s", builds.Load(), index)
	}
	etag := expect(get(h, path), http.StatusOK).Header().Get("Etag")
	versioned := path + "?hash=" + strings.Trim(etag, `"`)
	if control := expect(get(h, versioned), http.StatusOK).Header().Get("Cache-Control"); !strings.Contains(control, "immutable") || builds.Load() != 1 {
		t.Errorf("after %d builds, Cache-Control is %q", builds.Load(), control)
	}
	expect(get(h, path, "If-None-Match", etag), http.StatusNotModified)
	expect(get(h, path, "Accept", "text/html"), http.StatusNotAcceptable)
	expect(get(h, path, "Accept", "application/com.github.proto-openapi.spec.v3@v1.0+protobuf"), http.StatusOK)
	expect(get(h, "/openapi/v3/apis/absent/v1"), http.StatusNotFound)

	widget.ID, fault = "changed", errors.New("unreachable")
	expect(get(h, versioned), http.StatusMovedPermanently)
	expect(get(h, path, "If-None-Match", etag), http.StatusServiceUnavailable)
	if partial := expect(get(h, "/openapi/v2"), http.StatusOK); partial.Header().Get("Etag") != "" {
		t.Error("a client would keep a document that lacks an extension")
	}
	fault = nil
	if !strings.Contains(get(h, "/openapi/v2").Body.String(), `"Widget"`) {
		t.Error("the extension is still missing after it recovered")
	}
}
