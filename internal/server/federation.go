package server

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/apiserver/wire"
	"proa.dev/proa/internal/auth"
	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/federation/placement"
	"proa.dev/proa/internal/kinds"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// A federationSwitch builds the hub when it is first wanted. There is no setting to keep: the federation
// is on if the store holds any of its objects, so it stays on across restarts, restores and servers.
type federationSwitch struct {
	split *store.Split
	on    chan struct{} // closed once hub is set
	hub   atomic.Pointer[hub]

	mu      sync.Mutex
	builtIn []*registry.Resource
	store   *store.Store // nil until it is opened
}

// shareWithFederation returns the local cluster's part of backend.
func (s *Server) shareWithFederation(backend store.Backend) store.Backend {
	s.federation.split, s.federation.on = store.NewSplit(backend), make(chan struct{})
	return s.federation.split
}

func (f *federationSwitch) used() bool {
	select {
	case <-f.split.Used():
		return true
	default:
		return false
	}
}

// open needs mu, unless the server is still starting.
func (f *federationSwitch) open() (err error) {
	if f.store == nil {
		f.builtIn = kinds.Federated(placement.ValidateSpec)
		f.store, err = store.Open(f.split.Federation(), registry.Schema(f.builtIn))
	}
	return err
}

// openFederationStore comes before the keys are rotated, since that covers the federation's objects too.
func (s *Server) openFederationStore(context.Context) error {
	f := &s.federation
	s.closers = append(s.closers, func() error {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.store == nil {
			return nil
		}
		return f.store.Close()
	})
	if f.used() {
		return f.open()
	}
	return nil
}

func (s *Server) addFederation(ctx context.Context) error {
	f := &s.federation
	s.whileLeading(func(ctx context.Context) error {
		select {
		case <-f.on:
			return f.hub.Load().lead(ctx)
		case <-ctx.Done():
			return nil
		}
	})
	if s.config.Federation || f.used() {
		return s.federate(ctx)
	}
	s.jobs = append(s.jobs, func(running context.Context) error {
		select {
		case <-f.split.Used(): // another server has turned it on
			if err := s.federate(ctx); running.Err() == nil {
				return err
			}
		case <-running.Done():
		}
		return nil
	})
	return nil
}

// federate turns the federation on, unless it is. ctx ends when shutdown begins.
func (s *Server) federate(ctx context.Context) error {
	f := &s.federation
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.hub.Load() != nil {
		return nil
	}
	if err := f.open(); err != nil {
		return fmt.Errorf("open the federation's store: %w", err)
	}
	h, err := s.newHub(ctx)
	if err != nil {
		return fmt.Errorf("turn the federation on: %w", err)
	}
	if err := s.pki.WriteKubeconfig(filepath.Join(s.config.DataDir, api.Kubeconfig), s.URL()+api.Path, auth.AdminUser, auth.AdminGroup); err != nil {
		return err
	}
	f.hub.Store(h)
	close(f.on)
	s.config.Log.Info("the federation is on", "url", s.URL()+api.Path)
	return nil
}

// federationPaths are behind the local cluster's guard.
func (s *Server) federationPaths(stopping context.Context) map[string]http.Handler {
	turnOn := func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPost {
			wire.Fail(w, r, wire.MethodNotAllowed())
		} else if err := s.federate(stopping); err != nil {
			wire.Fail(w, r, err)
		}
	}
	off := func(w http.ResponseWriter, r *http.Request) {
		wire.Fail(w, r, &apierrors.StatusError{ErrStatus: metav1.Status{
			Status: metav1.StatusFailure, Code: http.StatusNotFound, Reason: metav1.StatusReasonNotFound,
			Message: "the federation is off in this server; run `proa federation init`",
		}})
	}
	return map[string]http.Handler{api.SwitchPath: http.HandlerFunc(turnOn), api.ClustersPath: http.HandlerFunc(off)}
}

// withFederation gives the hub all that is addressed to the federation or a member.
func (s *Server) withFederation(local http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if h := s.federation.hub.Load(); h != nil && strings.HasPrefix(r.URL.Path, api.ClustersPath) {
			h.ServeHTTP(w, r)
		} else {
			local.ServeHTTP(w, r)
		}
	})
}
