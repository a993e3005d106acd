// Package server assembles a control plane. A Server is a value: a process can run many.
package server

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/client-go/rest"

	"proa.dev/proa/internal/admission"
	"proa.dev/proa/internal/apiserver"
	"proa.dev/proa/internal/auth"
	"proa.dev/proa/internal/backup"
	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers"
	"proa.dev/proa/internal/controllers/autoscaler"
	"proa.dev/proa/internal/controllers/eventexpiry"
	"proa.dev/proa/internal/controllers/flowschema"
	"proa.dev/proa/internal/extensions/aggregation"
	"proa.dev/proa/internal/extensions/custom"
	"proa.dev/proa/internal/extensions/metrics"
	"proa.dev/proa/internal/join/tunnel"
	"proa.dev/proa/internal/kinds"
	"proa.dev/proa/internal/kinds/core"
	"proa.dev/proa/internal/openapi"
	"proa.dev/proa/internal/pki"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/scheduler"
	"proa.dev/proa/internal/store"
	"proa.dev/proa/internal/store/encryption"
	"proa.dev/proa/internal/store/etcd"
	"proa.dev/proa/internal/version"
)

// A Server is a running control plane.
type Server struct {
	config     Config
	listener   net.Listener
	pki        *pki.Bundle
	store      *store.Store
	etcd       *etcd.Backend       // nil if the store is embedded
	id         string              // tells this server from others on that etcd
	encryption *encryption.Backend // nil if nothing is encrypted
	dump       backup.Dump         // reads below the encryption
	builtIn    []*registry.Resource
	registry   *registry.Registry
	auth       *auth.Auth
	metrics    *prometheus.Registry
	http       *http.Server

	definitions *custom.Definitions
	aggregator  *aggregation.Aggregator
	federation  federationSwitch

	// jobs run on every server, from the end of start-up. See whileLeading for leaderJobs.
	jobs, leaderJobs []job
	// closers run last, in reverse order.
	closers []func() error
	done    chan struct{}
	err     error
}

// Start returns a server that is ready. It runs until ctx ends.
func Start(ctx context.Context, config Config) (*Server, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	config.Log = cmp.Or(config.Log, slog.Default())
	began := time.Now()
	ctx, stop := context.WithCancel(ctx)
	s := &Server{config: config, metrics: prometheus.NewRegistry(), done: make(chan struct{})}
	for _, step := range []func(context.Context) error{
		s.openStore, s.openFederationStore, s.rotateKeys, s.listen, s.openAuth, s.addExtensions, s.bootstrap, s.addAdmission, s.addControllers, s.addAPI,
		s.addFederation, s.scheduleBackups, s.reloadFiles, s.addManifests, s.writeKubeconfigs,
	} {
		if err := step(ctx); err != nil {
			stop()
			return nil, errors.Join(err, s.close())
		}
	}
	config.Log.Info("the control plane is ready", "version", version.Git, "data-dir", config.DataDir, "listen", s.listener.Addr(),
		"advertise-address", s.config.AdvertiseAddress, "service-cluster-ip-range", config.ServiceRanges, "cluster-cidr", config.PodRanges,
		"controllers", config.Controllers.Controllers, "revision", s.store.Snapshot().Revision(), "took", time.Since(began).Round(time.Millisecond))
	go s.run(ctx, stop)
	return s, nil
}

// PKI returns the cluster's keys.
func (s *Server) PKI() *pki.Bundle { return s.pki }

// Wait returns when the server has stopped, with the reason unless it was asked to.
func (s *Server) Wait() error {
	<-s.done
	return s.err
}

func (s *Server) run(ctx context.Context, stop func()) {
	defer close(s.done)
	jobs, ctx := errgroup.WithContext(ctx)
	context.AfterFunc(ctx, stop)
	for _, job := range s.jobs {
		jobs.Go(func() error { return job(ctx) })
	}
	err := jobs.Wait()
	s.err = errors.Join(err, s.close())
}

func (s *Server) close() (err error) {
	for _, closer := range slices.Backward(s.closers) {
		err = errors.Join(err, closer())
	}
	return err
}

// openStore comes first, because its lock also covers the keys beside it.
func (s *Server) openStore(ctx context.Context) error {
	backend, err := s.openBackend(ctx)
	if err != nil {
		return err
	}
	s.builtIn = kinds.BuiltIn(kinds.Config{Core: core.Config{
		NodePorts: s.config.NodePorts, IPFamilies: s.config.ServiceRanges.families(),
		IssueToken: func(ctx context.Context, w *registry.Write, account *corev1.ServiceAccount, request *authenticationv1.TokenRequest) error {
			return s.auth.IssueToken(ctx, w, account, request)
		},
	}})
	if s.store, err = store.Open(s.shareWithFederation(backend), registry.Schema(s.builtIn)); err != nil {
		return err
	}
	s.closers = append(s.closers, s.store.Close)
	s.pki, err = pki.OpenWith(s.keysDir(), s.config.Clock.Now)
	return err
}

func (s *Server) openAuth(ctx context.Context) (err error) {
	if s.auth, err = auth.New(ctx, s.config.Auth, auth.Deps{Store: s.store, PKI: s.pki, Metrics: s.metrics, Log: s.config.Log}); err != nil {
		return err
	}
	s.closers = append(s.closers, s.auth.Close)
	s.builtIn = append(s.builtIn, s.auth.Resources()...)
	s.registry = registry.New(s.store, s.builtIn)
	s.auth.AuditWrites(s.registry)
	return nil
}

func (s *Server) addAdmission(context.Context) (err error) {
	s.registry.Admission, err = admission.New(s.config.Admission, admission.Deps{Store: s.store, Authorizer: s.auth.Authorizer()})
	return err
}

func (s *Server) addControllers(context.Context) error {
	config := s.config.Controllers
	config.SweepAggregated = s.aggregator.Sweep
	config.SecretToken = s.auth.SecretToken
	config.RootCA, config.PodRanges = s.pki.CA.PEM(), s.config.PodRanges
	config.CA, config.Authorizer = s.pki.CA, s.auth.Authorizer()
	config.Autoscaling.Connect = func() (*rest.Config, error) {
		return s.pki.LastingConfig(s.URL(), serviceaccount.MakeUsername(metav1.NamespaceSystem, autoscaler.Account)), nil
	}
	config.Reserved.APIServer, config.Reserved.NodePorts = int(s.bound().Port()), s.config.NodePorts
	enabled, err := controllers.Enabled(config)
	if err != nil {
		return err
	}
	enabled = slices.Concat(enabled, s.extensionControllers(), s.joinControllers())
	enabled = append(enabled, eventexpiry.New(s.config.EventTTL)) // stock's API server does this, so --controllers has no say
	events := control.NewRecorder(s.config.Log)
	runner := control.NewRunner(s.registry, events, s.config.Log, append(enabled, control.Single("bootstrap", s.essentials), flowschema.New())...)
	s.metrics.MustRegister(queueMetrics{runner})
	s.jobs = append(s.jobs, s.lead, s.holdIdentity)
	s.whileLeading(runner.Run, func(ctx context.Context) error { events.Run(ctx); return nil })
	if !slices.Contains(s.config.Disable, Scheduler) {
		s.whileLeading(func(ctx context.Context) error { return scheduler.Run(ctx, s.registry, events, s.config.Log) })
	}
	return nil
}

func (s *Server) addAPI(ctx context.Context) error {
	streams, err := s.connector()
	if err != nil {
		return err
	}
	paths := s.paths(ctx)
	paths[tunnel.Path] = http.HandlerFunc(streams.AcceptTunnel)
	documents := openapi.NewHandler(apiserver.OpenAPIResources(s.builtIn), s.extensionDocuments)
	paths["/openapi/v2"], paths["/openapi/v3"], paths["/openapi/v3/"] = documents, documents, documents
	return s.serve(apiserver.New(ctx, apiserver.Config{
		Registry: s.registry, Guard: s.auth.Guard, Authorizer: s.auth.Authorizer(), Streams: streams, Paths: paths,
		Live:       metrics.New(ctx, s.registry, streams.Summary, s.config.Log).Resources(),
		Aggregator: s.aggregator, Address: s.advertised().String(), Metrics: s.metrics, Log: s.config.Log,
	}))
}
