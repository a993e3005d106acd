// Package apiserver speaks the Kubernetes API over HTTP. It parses a request, has it guarded, and
// hands it to the registry or reads the store. Every kind shares every handler.
package apiserver

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"runtime"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"

	"proa.dev/proa/internal/apiserver/connect"
	"proa.dev/proa/internal/apiserver/wire"
	"proa.dev/proa/internal/registry"
)

// Config is what an API server is made of.
type Config struct {
	Registry *registry.Registry
	// Guard wraps every request. It finds request.RequestInfo in the context, and passes on only what
	// is authenticated and authorized, with request.WithUser.
	Guard func(http.Handler) http.Handler
	// Authorizer is asked again when a request turns out to need more rights, as an apply that creates does.
	Authorizer authorizer.UnconditionalAuthorizer
	// Streams connects clients to nodes, pods and Services. With none, those subresources answer 404.
	Streams *connect.Connector
	// Aggregator may be nil.
	Aggregator Aggregator
	Live       []Live
	Relays     []Relay
	// Paths serves what is not a resource. A path that ends in "/" also serves all below it.
	Paths   map[string]http.Handler
	Address string // host:port, for discovery
	Metrics prometheus.Registerer
	Log     *slog.Logger
}

// An Aggregator brings in the APIs of other servers.
type Aggregator interface {
	// Proxy returns the handler for a group version that another server has, or nil.
	Proxy(schema.GroupVersion) http.Handler
	// Groups describes those. It returns the same pointer until they change.
	Groups() *apidiscoveryv2.APIGroupDiscoveryList
	// Order sorts all groups, and their versions, as discovery lists them.
	Order([]apidiscoveryv2.APIGroupDiscovery)
}

// A Server is an http.Handler.
type Server struct {
	Config
	guarded   http.Handler
	parser    request.RequestInfoFactory
	metrics   *metrics
	discovery atomic.Pointer[discovery]
	stopping  context.Context
}

// New returns a server. When ctx ends it ends all watches and streams, so that a shutdown need only
// wait for ordinary requests.
func New(ctx context.Context, config Config) *Server {
	s := &Server{Config: config, stopping: ctx, metrics: newMetrics(config.Metrics)}
	s.parser = request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}
	s.guarded = config.Guard(http.HandlerFunc(s.route))
	return s
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	growStack()
	start := time.Now()
	out := &response{ResponseWriter: w, code: http.StatusOK}
	w.Header()["Cache-Control"] = []string{"no-cache, private"}
	info, err := s.parser.NewRequestInfo(r)
	if err != nil {
		wire.Fail(w, r, apierrors.NewBadRequest(err.Error()))
		return
	}
	endpoint := s.endpoint(info)
	defer func() {
		if p := recover(); p == http.ErrAbortHandler { //nolint:errorlint // it is a panic's value, never wrapped
			panic(p)
		} else if p != nil {
			s.Log.Error("a request's handler panicked", "path", r.URL.Path, "panic", p, "stack", string(debug.Stack()))
			wire.Fail(out, r, errors.New("the handler panicked; the server's log has the details"))
		}
		s.metrics.observe(r, info, endpoint, out.code, time.Since(start))
	}()
	s.guarded.ServeHTTP(out, r.WithContext(request.WithRequestInfo(r.Context(), info)))
}

// growStack gives a request's new goroutine at once the stack that it will need. Growing later, by
// doubling, has to walk every frame of every step of the guard, each time.
//
//go:noinline
func growStack() {
	var room [10 << 10]byte
	runtime.KeepAlive(&room)
}

// endpoint returns the endpoint that a path names, or nil.
func (s *Server) endpoint(info *request.RequestInfo) *registry.Endpoint {
	if !info.IsResourceRequest {
		return nil
	}
	resource := s.Registry.Catalog().Resource(schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource})
	if resource == nil || resource.Custom() != nil && s.Aggregator != nil && s.Aggregator.Proxy(resource.GroupVersion()) != nil {
		return nil
	}
	return resource.Endpoint(info.Subresource)
}

func (s *Server) route(w http.ResponseWriter, r *http.Request) {
	info, _ := request.RequestInfoFrom(r.Context())
	err := checkTimeout(r, info)
	if err != nil {
		wire.Fail(w, r, err)
		return
	}
	if endpoint := s.endpoint(info); endpoint != nil {
		err = s.serveResource(w, r, info, endpoint)
	} else if live := s.live(info); live != nil {
		err = s.serveLive(w, r, info, live)
	} else if handler := s.handler(r.URL.Path); handler != nil {
		handler.ServeHTTP(w, r)
	} else {
		err = s.serveDiscovery(w, r)
	}
	if err == nil {
		return
	}
	if wire.StatusOf(err).Code == http.StatusInternalServerError {
		cause := err
		if info.Resource == "secrets" { // an apply that doesn't fit the schema is a 500 that quotes the value
			cause = errors.New("withheld")
		}
		s.Log.Warn("a request failed", "request", fmt.Sprint(r.Method, " ", r.URL.Path), "error", cause)
	}
	wire.Fail(w, r, err)
}

// handler returns the aggregated server or the fixed handler for a path, or nil.
func (s *Server) handler(path string) http.Handler {
	if parts := strings.SplitN(path, "/", 5); len(parts) >= 4 && parts[1] == "apis" && s.Aggregator != nil {
		return s.Aggregator.Proxy(schema.GroupVersion{Group: parts[2], Version: parts[3]})
	}
	if handler := s.Paths[path]; handler != nil {
		return handler
	}
	for prefix, handler := range s.Paths {
		if strings.HasSuffix(prefix, "/") && strings.HasPrefix(path, prefix) {
			return handler
		}
	}
	return nil
}
