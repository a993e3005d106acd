package apiserver

import (
	"context"
	"net/http"
	"slices"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/request"

	"proa.dev/proa/internal/apiserver/wire"
	"proa.dev/proa/internal/registry"
)

// A Live resource is not stored. It tells something about stored objects, found out when a client
// asks, as a pod's metrics do. It stands aside while any APIService gives its group to another server.
type Live struct {
	*registry.Resource
	// About is the resource that names and selectors apply to.
	About *registry.Resource
	// Describe returns an object for each of subjects that it knows anything about.
	Describe func(ctx context.Context, subjects []registry.Object) ([]registry.Object, error)
}

func (s *Server) isAggregated(group string) bool {
	return s.Aggregator != nil && slices.ContainsFunc(s.Aggregator.Groups().Items, func(g apidiscoveryv2.APIGroupDiscovery) bool { return g.Name == group })
}

// live returns the live resource that a path names, or nil.
func (s *Server) live(info *request.RequestInfo) *Live {
	for i, l := range s.Live {
		if l.Group == info.APIGroup && l.Version == info.APIVersion && l.Plural == info.Resource && info.Subresource == "" && !s.isAggregated(l.Group) {
			return &s.Live[i]
		}
	}
	return nil
}

// served returns the catalog's resources, and the live ones.
func (s *Server) served(catalog *registry.Catalog) []*registry.Resource {
	all := slices.Clone(catalog.All())
	for _, l := range s.Live {
		if !s.isAggregated(l.Group) {
			all = append(all, l.Resource)
		}
	}
	return all
}

func (s *Server) serveLive(w http.ResponseWriter, r *http.Request, info *request.RequestInfo, l *Live) (err error) {
	c := &call{server: s, w: w, r: r, query: r.URL.Query(), Request: registry.Request{Endpoint: l.Endpoint(""), Name: info.Name}}
	if err := c.locate(info); err != nil {
		return err
	}
	if c.format, err = wire.Negotiate(r, wire.Offer{Protobuf: true, Metadata: true, Table: true}); err != nil {
		return err
	}
	subjects, err := c.subjects(l.About)
	if err != nil {
		return err
	}
	described, err := l.Describe(r.Context(), subjects)
	switch {
	case err != nil:
		return err
	case info.Verb == "get" && len(described) == 0:
		return apierrors.NewNotFound(l.GroupResource(), c.Name)
	case info.Verb == "get":
		return c.respond(http.StatusOK, described[0])
	}
	return c.respondList(metav1.ListMeta{}, slices.Values(unstored(l.Resource, described)))
}

// subjects returns the objects of another resource that the call's name or selectors match.
func (c *call) subjects(of *registry.Resource) (subjects []registry.Object, err error) {
	options, err := c.listOptions(false)
	if err != nil {
		return nil, err
	}
	view, err := c.notOlderThan(0)
	if err != nil {
		return nil, err
	}
	selection, err := of.Select(view, c.Namespace, options.LabelSelector, options.FieldSelector)
	if err != nil {
		return nil, err
	}
	for item := range selection.In(view, "") {
		subjects = append(subjects, item.Object)
	}
	return subjects, nil
}
