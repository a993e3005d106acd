package apiserver

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"proa.dev/proa/internal/apiserver/wire"
	"proa.dev/proa/internal/registry"
)

// discovery describes one catalog and one set of aggregated APIs.
type discovery struct {
	catalog    *registry.Catalog
	aggregated *apidiscoveryv2.APIGroupDiscoveryList
	resources  []*registry.Resource
	core       []apidiscoveryv2.APIGroupDiscovery
	groups     []apidiscoveryv2.APIGroupDiscovery
}

func (s *Server) currentDiscovery() *discovery {
	d := &discovery{catalog: s.Registry.Catalog()}
	if s.Aggregator != nil {
		d.aggregated = s.Aggregator.Groups()
	}
	if last := s.discovery.Load(); last != nil && last.catalog == d.catalog && last.aggregated == d.aggregated {
		return last
	}
	d.resources = s.served(d.catalog)
	groups := describeGroups(d.resources, d.aggregated)
	if s.Aggregator != nil {
		s.Aggregator.Order(groups)
	}
	for _, group := range groups {
		if group.Name == "" {
			d.core = append(d.core, group)
		} else {
			d.groups = append(d.groups, group)
		}
	}
	s.discovery.Store(d)
	return d
}

func (s *Server) serveDiscovery(w http.ResponseWriter, r *http.Request) error {
	path := strings.Split(strings.Trim(r.URL.Path, "/"), "/")
	format, unacceptable := wire.Negotiate(r, wire.Offer{Protobuf: path[0] != "", Discovery: len(path) == 1})
	var answer runtime.Object
	switch d := s.currentDiscovery(); {
	case r.URL.Path == "/":
		answer = &rootPaths{Paths: d.paths(slices.Collect(maps.Keys(s.Paths)))}
	case path[0] == "api":
		answer = d.underAPI(path[1:], format, s.Address)
	case path[0] == "apis":
		answer = d.underAPIs(path[1:], format)
	}
	switch {
	case answer == nil:
		return wire.NotFound()
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		return wire.MethodNotAllowed()
	case unacceptable != nil:
		return unacceptable
	}
	bare, err := format.Media.Bare(answer)
	if err != nil {
		return err
	}
	if format.Shape == wire.Discovery {
		tag := fmt.Sprintf(`"%X"`, sha256.Sum256(bare))
		w.Header().Set("ETag", tag)
		w.Header().Set("Vary", "Accept")
		w.Header().Set("Cache-Control", "public")
		if r.Header.Get("If-None-Match") == tag {
			w.WriteHeader(http.StatusNotModified)
			return nil
		}
	}
	return format.RespondBare(w, r, http.StatusOK, answer.GetObjectKind().GroupVersionKind(), bare)
}

func (d *discovery) underAPI(path []string, format wire.Format, address string) runtime.Object {
	switch {
	case len(path) == 1:
		return d.resourceList(schema.GroupVersion{Version: path[0]})
	case len(path) > 1:
		return nil
	case format.Shape == wire.Discovery:
		return aggregatedList(d.core)
	}
	return &metav1.APIVersions{
		TypeMeta: metav1.TypeMeta{Kind: "APIVersions"}, Versions: []string{"v1"},
		ServerAddressByClientCIDRs: []metav1.ServerAddressByClientCIDR{{ClientCIDR: "0.0.0.0/0", ServerAddress: address}},
	}
}

func (d *discovery) underAPIs(path []string, format wire.Format) runtime.Object {
	switch {
	case len(path) == 0 && format.Shape == wire.Discovery:
		return aggregatedList(d.groups)
	case len(path) == 0:
		list := &metav1.APIGroupList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "APIGroupList"}}
		for _, group := range d.groups {
			list.Groups = append(list.Groups, legacyGroup(group))
		}
		return list
	case len(path) == 1:
		if i := slices.IndexFunc(d.groups, func(g apidiscoveryv2.APIGroupDiscovery) bool { return g.Name == path[0] }); i >= 0 {
			group := legacyGroup(d.groups[i])
			group.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "APIGroup"}
			return &group
		}
	case len(path) == 2 && path[0] != "":
		return d.resourceList(schema.GroupVersion{Group: path[0], Version: path[1]})
	}
	return nil
}

func aggregatedList(groups []apidiscoveryv2.APIGroupDiscovery) runtime.Object {
	list := &apidiscoveryv2.APIGroupDiscoveryList{Items: groups}
	list.SetGroupVersionKind(apidiscoveryv2.SchemeGroupVersion.WithKind(string(wire.Discovery)))
	return list
}

// rootPaths is metav1.RootPaths as an object.
type rootPaths struct {
	metav1.TypeMeta `json:"-"`
	Paths           []string `json:"paths"`
}

func (p *rootPaths) DeepCopyObject() runtime.Object { return &rootPaths{Paths: slices.Clone(p.Paths)} }

func (d *discovery) paths(fixed []string) []string {
	paths := append(fixed, "/api", "/api/v1", "/apis")
	for _, group := range d.groups {
		paths = append(paths, "/apis/"+group.Name)
		for _, version := range group.Versions {
			paths = append(paths, "/apis/"+group.Name+"/"+version.Version)
		}
	}
	slices.Sort(paths)
	return paths
}
