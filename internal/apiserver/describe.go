package apiserver

import (
	"crypto/sha256"
	"encoding/base64"
	"slices"
	"strings"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"proa.dev/proa/internal/openapi"
	"proa.dev/proa/internal/registry"
)

// describeGroups returns aggregated discovery, in the catalog's order.
func describeGroups(resources []*registry.Resource, aggregated *apidiscoveryv2.APIGroupDiscoveryList) (groups []apidiscoveryv2.APIGroupDiscovery) {
	places := map[string]int{}
	versionOf := func(group, version string) *apidiscoveryv2.APIVersionDiscovery {
		if _, known := places[group]; !known {
			places[group] = len(groups)
			groups = append(groups, apidiscoveryv2.APIGroupDiscovery{ObjectMeta: metav1.ObjectMeta{Name: group}})
		}
		g := &groups[places[group]]
		i := slices.IndexFunc(g.Versions, func(v apidiscoveryv2.APIVersionDiscovery) bool { return v.Version == version })
		if i < 0 {
			i = len(g.Versions)
			g.Versions = append(g.Versions, apidiscoveryv2.APIVersionDiscovery{Version: version, Freshness: apidiscoveryv2.DiscoveryFreshnessCurrent})
		}
		return &g.Versions[i]
	}
	for _, r := range resources {
		v := versionOf(r.Group, r.Version)
		v.Resources = append(v.Resources, describeResource(r))
	}
	if aggregated != nil {
		for _, group := range aggregated.Items {
			for _, v := range group.Versions {
				*versionOf(group.Name, v.Version) = v // even if custom resources are defined there
			}
		}
	}
	return groups
}

func describeResource(r *registry.Resource) apidiscoveryv2.APIResourceDiscovery {
	main := r.Endpoints()[0]
	described := apidiscoveryv2.APIResourceDiscovery{
		Resource: r.Plural, SingularResource: r.Singular, ShortNames: r.Short, Categories: r.Categories,
		ResponseKind: (*metav1.GroupVersionKind)(new(main.Kind)), Verbs: main.Verbs, Scope: apidiscoveryv2.ScopeCluster,
	}
	if r.Namespaced {
		described.Scope = apidiscoveryv2.ScopeNamespace
	}
	for _, e := range r.Endpoints()[1:] {
		described.Subresources = append(described.Subresources, apidiscoveryv2.APISubresourceDiscovery{
			Subresource: e.Subresource, ResponseKind: (*metav1.GroupVersionKind)(new(e.Kind)), Verbs: e.Verbs,
		})
	}
	return described
}

func legacyGroup(group apidiscoveryv2.APIGroupDiscovery) metav1.APIGroup {
	legacy := metav1.APIGroup{Name: group.Name}
	for _, v := range group.Versions {
		legacy.Versions = append(legacy.Versions, metav1.GroupVersionForDiscovery{GroupVersion: group.Name + "/" + v.Version, Version: v.Version})
	}
	legacy.PreferredVersion = legacy.Versions[0]
	return legacy
}

// resourceList returns legacy discovery of one group version, or nil.
func (d *discovery) resourceList(gv schema.GroupVersion) runtime.Object {
	list := &metav1.APIResourceList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "APIResourceList"}, GroupVersion: gv.String()}
	for _, r := range d.resources {
		if r.GroupVersion() == gv {
			for _, e := range r.Endpoints() {
				list.APIResources = append(list.APIResources, legacyResource(e))
			}
		}
	}
	if len(list.APIResources) == 0 {
		return nil
	}
	slices.SortFunc(list.APIResources, func(a, b metav1.APIResource) int { return strings.Compare(a.Name, b.Name) })
	return list
}

func legacyResource(e *registry.Endpoint) metav1.APIResource {
	r := e.Resource
	legacy := metav1.APIResource{Name: r.Plural, Namespaced: r.Namespaced, Kind: e.Kind.Kind, Verbs: e.Verbs}
	if e.Kind.GroupVersion() != r.GroupVersion() {
		legacy.Group, legacy.Version = e.Kind.Group, e.Kind.Version
	}
	if e.Subresource != "" {
		legacy.Name += "/" + e.Subresource
		return legacy
	}
	legacy.SingularName, legacy.ShortNames, legacy.Categories = r.Singular, r.Short, r.Categories
	if stored := r.StorageKind(); e.Allows("watch") {
		sum := sha256.Sum256([]byte(stored.Group + "/" + stored.Version + "/" + stored.Kind))
		legacy.StorageVersionHash = base64.StdEncoding.EncodeToString(sum[:8])
	}
	return legacy
}

// OpenAPIResources describes built-in resources for the OpenAPI documents.
func OpenAPIResources(resources []*registry.Resource) []openapi.Resource {
	described := make([]openapi.Resource, len(resources))
	for i, r := range resources {
		described[i] = openapi.Resource{Group: r.Group, Version: r.Version, Plural: r.Plural, Kind: r.Kind, Namespaced: r.Namespaced, Verbs: r.Endpoints()[0].Verbs}
		for _, e := range r.Endpoints()[1:] {
			described[i].Subresources = append(described[i].Subresources, openapi.Subresource{Name: e.Subresource, Kind: e.Kind, Verbs: e.Verbs})
		}
	}
	return described
}
