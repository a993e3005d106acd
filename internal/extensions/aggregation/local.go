package aggregation

import (
	"cmp"
	"slices"
	"strings"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/kube-aggregator/pkg/apis/apiregistration/v1/helper"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/kinds/apiextensions"
	"proa.dev/proa/internal/kinds/apiregistration"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// managed marks the APIServices that the server keeps: "onstart" if built in, "true" if custom.
const managed = "kube-aggregator.kubernetes.io/automanaged"

// A priority places a group version in discovery, highest first. Where a name such as "events" is
// ambiguous, kubectl takes the first.
type priority struct{ group, version int32 }

// builtInPriorities are stock's. Aggregated APIs pick theirs to fall between these.
var builtInPriorities = map[string]priority{
	"v1.": {18000, 1}, "v1.apiregistration.k8s.io": {18000, 15}, "v1.apps": {17800, 15}, "v1.events.k8s.io": {17750, 15},
	"v1.authentication.k8s.io": {17700, 15}, "v1.authorization.k8s.io": {17600, 15},
	"v2.autoscaling": {17500, 30}, "v1.autoscaling": {17500, 15}, "v1.batch": {17400, 15},
	"v1.certificates.k8s.io": {17300, 15}, "v1.networking.k8s.io": {17200, 15}, "v1.policy": {17100, 15},
	"v1.rbac.authorization.k8s.io": {17000, 15}, "v1.storage.k8s.io": {16800, 15},
	"v1.admissionregistration.k8s.io": {16700, 15}, "v1.apiextensions.k8s.io": {16700, 15},
	"v1.scheduling.k8s.io": {16600, 15}, "v1.coordination.k8s.io": {16500, 15}, "v1.node.k8s.io": {16300, 15},
	"v1.discovery.k8s.io": {16200, 15}, "v1.resource.k8s.io": {16200, 21},
	"v1.flowcontrol.apiserver.k8s.io": {16100, 21}, "v1.storagemigration.k8s.io": {15800, 15},
}

func defaultPriority(name string) priority {
	return cmp.Or(builtInPriorities[name], priority{1000, 100})
}

func nameOf(gv schema.GroupVersion) string { return gv.Version + "." + gv.Group }

// Order sorts groups, and the versions in each, by their APIServices' priorities.
func (a *Aggregator) Order(groups []apidiscoveryv2.APIGroupDiscovery) {
	view := a.registry.Store.Snapshot()
	highest := make(map[string]int32, len(groups))
	for _, group := range groups {
		ranks := map[string]int32{}
		for _, v := range group.Versions {
			name := nameOf(schema.GroupVersion{Group: group.Name, Version: v.Version})
			p := defaultPriority(name)
			if s := store.Get[*apiregistration.APIService](view, "", name); s != nil {
				p = priority{s.Spec.GroupPriorityMinimum, s.Spec.VersionPriority}
			}
			highest[group.Name], ranks[v.Version] = max(highest[group.Name], p.group), p.version
		}
		slices.SortFunc(group.Versions, func(a, b apidiscoveryv2.APIVersionDiscovery) int {
			return cmp.Or(cmp.Compare(ranks[b.Version], ranks[a.Version]), version.CompareKubeAwareVersionStrings(b.Version, a.Version))
		})
	}
	slices.SortFunc(groups, func(a, b apidiscoveryv2.APIGroupDiscovery) int {
		return cmp.Or(cmp.Compare(highest[b.Name], highest[a.Name]), strings.Compare(a.Name, b.Name))
	})
}

// Controllers keep an APIService for each group version that this server has itself. Nothing is
// routed by those; they are for the clients that list them.
func Controllers(builtIn []*registry.Resource) []control.Controller {
	var names []string
	for _, r := range builtIn {
		if name := nameOf(r.GroupVersion()); r != apiregistration.APIServices && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return []control.Controller{
		control.Single("builtin-apiservice", func(v *control.View) []control.Action { return register(v, "onstart", names) }),
		control.For("custom-apiservice", func(v *control.View, crd *apiextensions.Definition) []control.Action {
			return register(v, "true", slices.DeleteFunc(apiextensions.APIServices(crd), func(name string) bool { return builtInPriorities[name] != priority{} }))
		}),
		control.For("unused-apiservice", retire),
	}
}

func register(v *control.View, label string, names []string) []control.Action {
	var writes []control.Action
	for _, name := range names {
		gv, p := helper.APIServiceNameToGroupVersion(name), defaultPriority(name)
		spec := apiregistrationv1.APIServiceSpec{Group: gv.Group, Version: gv.Version, GroupPriorityMinimum: p.group, VersionPriority: p.version}
		switch s := store.Get[*apiregistration.APIService](v, "", name); {
		case s == nil:
			metadata := metav1.ObjectMeta{Name: name, Labels: map[string]string{managed: label}}
			writes = append(writes, control.Create(&apiregistration.APIService{ObjectMeta: metadata, Spec: spec}))
		case s.Labels[managed] == "true": // whoever wants another spec removes the label
			writes = append(writes, control.Update(s, func(s *apiregistration.APIService) { s.Spec = spec }))
		}
	}
	return []control.Action{control.Together(writes...)}
}

func retire(v *control.View, s *apiregistration.APIService) []control.Action {
	if s.Labels[managed] != "true" || s.DeletionTimestamp != nil {
		return nil
	}
	for range v.Select(store.Query{Resource: registry.Definitions, Term: store.Indexed(apiextensions.ByAPIService, s.Name)}) {
		return nil
	}
	return []control.Action{control.Delete(s)}
}
