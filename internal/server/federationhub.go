package server

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"proa.dev/proa/internal/apiserver"
	"proa.dev/proa/internal/auth"
	"proa.dev/proa/internal/backup"
	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/clusterrole"
	"proa.dev/proa/internal/controllers/eventexpiry"
	"proa.dev/proa/internal/controllers/garbage"
	"proa.dev/proa/internal/controllers/namespace"
	"proa.dev/proa/internal/extensions/custom"
	"proa.dev/proa/internal/extensions/services"
	"proa.dev/proa/internal/federation"
	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/federation/dns"
	"proa.dev/proa/internal/federation/gateway"
	"proa.dev/proa/internal/openapi"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// A hub is the federation's API: a second instance of the API server, over a store of its own.
type hub struct {
	http.Handler
	server      *Server
	registry    *registry.Registry
	definitions *custom.Definitions
	metrics     *prometheus.Registry
	log         *slog.Logger
}

func (s *Server) newHub(ctx context.Context) (h *hub, err error) {
	objects := s.federation.store
	guard := s.auth.ForFederation(objects)
	builtIn := slices.Concat(s.federation.builtIn, guard.Resources())
	h = &hub{
		server: s, registry: registry.New(objects, builtIn), definitions: custom.New(services.Resolver{Store: objects}),
		metrics: prometheus.NewRegistry(), log: s.config.Log.With("cluster", api.Self),
	}
	h.registry.Custom = h.definitions.Resources
	guard.AuditWrites(h.registry)
	// Another server may be doing the same.
	raced := func(err error) bool { return apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) }
	if err := retry.OnError(retry.DefaultBackoff, raced, func() error { return h.bootstrap(ctx) }); err != nil {
		return nil, fmt.Errorf("write its first objects: %w", err)
	}
	if h.registry.Admission, err = newHubAdmission(s.config.Admission, objects, guard.Authorizer()); err != nil {
		return nil, err
	}
	members := &gateway.Gateway{Store: objects, Authorizer: guard.Authorizer(), Stopping: ctx, Log: h.log}
	h.Handler = gateway.Route(apiserver.New(ctx, apiserver.Config{
		Guard:    func(next http.Handler) http.Handler { return guard.Guard(members.Intercept(next)) },
		Registry: h.registry, Relays: members.Relays(), Authorizer: guard.Authorizer(), Paths: h.paths(ctx, builtIn),
		Address: s.advertised().String(), Metrics: h.metrics, Log: h.log,
	}))
	return h, nil
}

// bootstrap writes proa-system last, so a first start that was cut short is still a first start.
func (h *hub) bootstrap(ctx context.Context) error {
	view, err := h.registry.Store.Latest(ctx)
	if err != nil {
		return err
	}
	namespace := func(name string) control.Action {
		if store.Get[*corev1.Namespace](view, "", name) != nil {
			return control.Action{}
		}
		return control.Create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
	last := namespace(api.Namespace)
	first := []control.Action{namespace(metav1.NamespaceDefault), namespace(metav1.NamespaceSystem)}
	for _, obj := range auth.FederationObjects(view, last.Verb != "") {
		first = append(first, save(obj))
	}
	client := h.server.ownClient()
	client.Registry = h.registry
	return client.Do(ctx, control.Each(first...), last)
}

func (h *hub) paths(stopping context.Context, builtIn []*registry.Resource) map[string]http.Handler {
	local := h.server.paths(stopping)
	documents := openapi.NewHandler(apiserver.OpenAPIResources(builtIn), func() []openapi.Extension {
		return h.definitions.Documents(h.registry.Store.Snapshot())
	})
	paths := map[string]http.Handler{
		"/openapi/v2": documents, "/openapi/v3": documents, "/openapi/v3/": documents,
		"/metrics":       promhttp.HandlerFor(h.metrics, promhttp.HandlerOpts{}),
		api.CorefilePath: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, h.dns().Stanza()) }),
	}
	for _, path := range []string{"/version", "/version/", "/healthz", "/livez", "/readyz"} {
		paths[path] = local[path]
	}
	return paths
}

func (h *hub) dns() dns.Config {
	return h.server.config.FederationDNS.Beside(h.server.bound().Addr(), h.server.config.AdvertiseAddress)
}

// lead runs the federation's controllers for one term of office. None of them makes pods.
func (h *hub) lead(ctx context.Context) error {
	config := &h.server.config
	restored, err := backup.RestoredAt(config.DataDir)
	if err != nil {
		return err
	}
	events := control.NewRecorder(h.log)
	runner := control.NewRunner(h.registry, events, h.log,
		namespace.New(nil), garbage.New(config.Controllers.NeverCollected), h.definitions.Controller(), clusterrole.New(), eventexpiry.New(config.EventTTL))
	jobs, ctx := errgroup.WithContext(ctx)
	jobs.Go(func() error { events.Run(ctx); return nil })
	jobs.Go(func() error { return runner.Run(ctx) })
	jobs.Go(func() error {
		return federation.Run(ctx, federation.Config{Registry: h.registry, Events: events, Log: h.log, Timing: config.Hub, DNS: h.dns(), Restored: restored})
	})
	return jobs.Wait()
}
