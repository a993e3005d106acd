package openapi

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Resource is a built-in resource, as discovery lists it.
type Resource struct {
	Group, Version, Plural, Kind string
	Namespaced                   bool
	Verbs                        []string
	Subresources                 []Subresource
}

// Subresource is served below each object of a Resource. An empty Kind means that of the Resource.
type Subresource struct {
	Name  string
	Kind  schema.GroupVersionKind
	Verbs []string
}

func (r Resource) kind() schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: r.Group, Version: r.Version, Kind: r.Kind}
}

// route is one method on one path.
type route struct {
	path, method string
	action       string // upstream's name for the verb
	id           string // generated clients name their methods after it
	description  string
	kind         schema.GroupVersionKind
	options      string // the type whose fields are the query parameters
	body, result string // type names; an empty result is plain text
	codes        []int  // of success, besides 200
}

// root returns the path of a group version, without a leading slash.
func root(gv schema.GroupVersion) string {
	if gv.Group == "" {
		return "api/" + gv.Version
	}
	return "apis/" + gv.String()
}

// camel turns rbac.authorization.k8s.io/v1 into RbacAuthorizationV1.
func camel(gv schema.GroupVersion) string {
	if gv.Group == "" {
		gv.Group = "core"
	}
	var name strings.Builder
	for word := range strings.SplitSeq(strings.TrimSuffix(gv.Group, ".k8s.io")+"."+gv.Version, ".") {
		name.WriteString(title(word))
	}
	return name.String()
}

func title(word string) string {
	if word == "" {
		return ""
	}
	return strings.ToUpper(word[:1]) + word[1:]
}

func discoveryRoute(gv schema.GroupVersion) route {
	return route{
		path: "/" + root(gv) + "/", method: "get", id: "get" + camel(gv) + "APIResources",
		description: "List the resources of this group version.", result: metaTypes + "APIResourceList",
	}
}

// endpoint is a resource or subresource, from which routes derive.
type endpoint struct {
	kind             schema.GroupVersionKind
	collection, item string // paths
	group, noun      string // parts of an operation's ID
}

func routesOf(r Resource) []route {
	gv := r.kind().GroupVersion()
	everywhere := endpoint{kind: r.kind(), collection: "/" + root(gv) + "/" + r.Plural, group: camel(gv), noun: r.Kind}
	e := everywhere
	var routes []route
	if r.Namespaced {
		e.collection, e.noun = "/"+root(gv)+"/namespaces/{namespace}/"+r.Plural, "Namespaced"+r.Kind
		if slices.Contains(r.Verbs, "list") {
			everywhere.noun += "ForAllNamespaces"
			routes = everywhere.routes([]string{"list"})
		}
	}
	e.item = e.collection + "/{name}"
	routes = append(routes, e.routes(r.Verbs)...)
	for _, sub := range r.Subresources {
		path := e.item + "/" + sub.Name
		below := endpoint{kind: sub.Kind, collection: path, item: path, group: e.group, noun: e.noun + title(sub.Name)}
		if sub.Kind.Empty() {
			below.kind = e.kind
		}
		switch {
		case sub.Name == "log":
			routes = append(routes, route{
				path: path, method: "get", action: "get", id: "read" + below.group + below.noun, kind: e.kind,
				description: "Read the log of a " + r.Kind + ".", options: definitionName(gv.WithKind(r.Kind + "LogOptions")),
			})
		case strings.HasSuffix(below.kind.Kind, "Options"):
			routes = append(routes, below.connectRoutes(sub)...)
		default:
			routes = append(routes, below.routes(sub.Verbs)...)
		}
	}
	return routes
}

func (e endpoint) routes(verbs []string) []route {
	self, status, deleteOptions := definitionName(e.kind), metaTypes+"Status", metaTypes+"DeleteOptions"
	byVerb := map[string]route{
		"get":    {path: e.item, method: "get", action: "get", id: "read", result: self},
		"list":   {path: e.collection, method: "get", action: "list", id: "list", options: metaTypes + "ListOptions", result: self + "List"},
		"create": {path: e.collection, method: "post", action: "post", id: "create", options: metaTypes + "CreateOptions", body: self, result: self, codes: []int{201, 202}},
		"update": {path: e.item, method: "put", action: "put", id: "replace", options: metaTypes + "UpdateOptions", body: self, result: self, codes: []int{201}},
		"patch":  {path: e.item, method: "patch", action: "patch", id: "patch", options: metaTypes + "PatchOptions", body: metaTypes + "Patch", result: self, codes: []int{201}},
		"delete": {path: e.item, method: "delete", action: "delete", id: "delete", options: deleteOptions, body: deleteOptions, result: status, codes: []int{202}},

		"deletecollection": {path: e.collection, method: "delete", action: "deletecollection", id: "delete", options: deleteOptions, body: deleteOptions, result: status},
	}
	var routes []route
	for _, verb := range verbs {
		r, ok := byVerb[verb]
		if !ok {
			continue // a watch is a list with a parameter
		}
		noun, what := e.noun, "the "+e.kind.Kind
		if verb == "deletecollection" {
			noun = "Collection" + noun
		}
		if verb == "deletecollection" || verb == "list" {
			what = "objects of kind " + e.kind.Kind
		}
		r.kind, r.description = e.kind, title(r.id)+" "+what+"."
		r.id += e.group + noun
		routes = append(routes, r)
	}
	return routes
}

// connectRoutes describes a subresource that streams, whose kind only holds its parameters.
func (e endpoint) connectRoutes(sub Subresource) []route {
	methods, paths := []string{"get", "post"}, map[string]string{"": e.item}
	if sub.Name == "proxy" {
		methods = append(methods, "put", "patch", "delete", "head", "options")
		paths["WithPath"] = e.item + "/{path}"
	}
	var routes []route
	for suffix, path := range paths {
		for _, method := range methods {
			routes = append(routes, route{
				path: path, method: method, action: "connect", id: "connect" + e.group + title(method) + e.noun + suffix,
				description: "Connect to " + sub.Name + ".", kind: e.kind, options: definitionName(e.kind),
			})
		}
	}
	return routes
}
