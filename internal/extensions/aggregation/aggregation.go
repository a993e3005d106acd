// Package aggregation brings other servers' APIs into this one's. An APIService names a group version
// and a Service; requests for it are authorized here and passed on, with the caller's identity in
// headers that the other server believes because of the front-proxy certificate.
package aggregation

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net/http"
	"reflect"
	"sync"
	"sync/atomic"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"proa.dev/proa/internal/kinds/apiregistration"
	"proa.dev/proa/internal/openapi"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// An Aggregator follows a registry's APIServices.
type Aggregator struct {
	registry *registry.Registry
	identity func() (*tls.Certificate, error)
	log      *slog.Logger
	stopping context.Context

	remotes  *store.Memo[map[schema.GroupVersion]*remote]
	findings atomic.Int64 // counts the changes in what checks have found
	listing  atomic.Pointer[listing]
}

// A listing is the remote groups, as of some APIServices and some findings about them.
type listing struct {
	revision, findings int64
	groups             *apidiscoveryv2.APIGroupDiscoveryList
}

// New returns an aggregator that proves itself with identity, which it calls at each handshake. When ctx
// ends, so do the watches and streams that it is passing on.
func New(ctx context.Context, reg *registry.Registry, identity func() (*tls.Certificate, error), log *slog.Logger) *Aggregator {
	a := &Aggregator{registry: reg, identity: identity, log: log, stopping: ctx}
	var last map[schema.GroupVersion]*remote
	a.remotes = store.NewMemo(func(view *store.Snapshot) map[schema.GroupVersion]*remote {
		now := map[schema.GroupVersion]*remote{}
		for _, s := range store.Find[*apiregistration.APIService](view, "", apiregistration.Remote) {
			gv := apiregistration.GroupVersion(s)
			if now[gv] = last[gv]; now[gv] == nil || now[gv].service.UID != s.UID || !reflect.DeepEqual(now[gv].service.Spec, s.Spec) {
				now[gv] = a.newRemote(s)
			}
		}
		last = now
		return now
	}, apiregistration.APIServices.Storage())
	return a
}

func (a *Aggregator) current() map[schema.GroupVersion]*remote {
	return a.remotes.Get(a.registry.Store.Snapshot())
}

// Proxy returns the handler for a group version that another server has, or nil.
func (a *Aggregator) Proxy(gv schema.GroupVersion) http.Handler {
	if r := a.current()[gv]; r != nil {
		return r
	}
	return nil
}

// Groups describes what other servers have. It returns the same pointer until that, or a priority, changes.
func (a *Aggregator) Groups() *apidiscoveryv2.APIGroupDiscoveryList {
	now := &listing{a.registry.Store.Snapshot().Changed(apiregistration.APIServices.Storage()), a.findings.Load(), &apidiscoveryv2.APIGroupDiscoveryList{}}
	if last := a.listing.Load(); last != nil && last.revision == now.revision && last.findings == now.findings {
		return last.groups
	}
	for gv, r := range a.current() {
		now.groups.Items = append(now.groups.Items, apidiscoveryv2.APIGroupDiscovery{
			ObjectMeta: metav1.ObjectMeta{Name: gv.Group}, Versions: []apidiscoveryv2.APIVersionDiscovery{r.found.Load().discovery},
		})
	}
	a.listing.Store(now)
	return now.groups
}

// Documents returns the OpenAPI documents of the servers that are available.
func (a *Aggregator) Documents() (documents []openapi.Extension) {
	for gv, r := range a.current() {
		if id := r.found.Load().documents; id != "" {
			documents = append(documents, openapi.Extension{GroupVersion: gv, ID: id, V2: r.openAPIV2, V3: r.openAPIV3})
		}
	}
	return documents
}

// Run checks each remote APIService for as long as it exists, until ctx ends. Every server runs it,
// not just the one with the controllers, since each must know what it can reach.
func (a *Aggregator) Run(ctx context.Context) error {
	var checking sync.WaitGroup
	defer checking.Wait()
	stops := map[*remote]func(){}
	for ctx.Err() == nil {
		view, changes := a.registry.Store.ListAndWatch(store.Query{Resource: apiregistration.APIServices.Storage(), Term: apiregistration.Remote})
		remotes := a.remotes.Get(view)
		for r, stop := range stops {
			if remotes[r.groupVersion] != r {
				stop()
				delete(stops, r)
			}
		}
		for _, r := range remotes {
			if stops[r] == nil {
				ctx, stop := context.WithCancel(ctx)
				stops[r] = stop
				checking.Go(func() { r.follow(ctx) })
			}
		}
		select {
		case <-changes.Ready(): // if the store has failed, the controllers' runner stops the server
		case <-ctx.Done():
		}
		changes.Stop()
	}
	return nil
}
