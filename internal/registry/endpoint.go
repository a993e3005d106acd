package registry

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"proa.dev/proa/internal/ownership"
	"proa.dev/proa/internal/store"
)

// An Endpoint is what one URL serves: a resource, or one of its subresources.
type Endpoint struct {
	Resource    *Resource
	Subresource string
	Kind        schema.GroupVersionKind // of what is sent and received
	Verbs       []string
	Stream      bool // the API server connects the client to something else

	blank   func() Object
	columns []Column[Object]
	owners  *ownership.Manager
	// At most one of these is set, and none for the resource itself.
	part   *Part[Object]
	scale  *Scale[Object]
	action *Action[Object]
}

func endpointsOf(r *Resource, blank func() Object) []*Endpoint {
	k := &r.rules
	main := &Endpoint{Resource: r, Kind: r.GroupVersionKind(), Verbs: k.Verbs, blank: blank, columns: k.Columns}
	if k.Verbs == nil && k.Answer != nil {
		main.Verbs = []string{"create"}
	} else if k.Verbs == nil {
		main.Verbs = []string{"create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"}
	}
	parts, mainIgnores := k.Parts, k.Unowned
	if k.Status != nil {
		parts, mainIgnores = append(slices.Clone(parts), *k.Status), append(slices.Clone(mainIgnores), []string{"status"})
	}
	endpoints := []*Endpoint{main.tracking(nil, mainIgnores)}
	for _, p := range parts {
		e := &Endpoint{Resource: r, Subresource: p.Name, Kind: main.Kind, Verbs: p.Verbs, blank: blank, columns: k.Columns, part: &p}
		if e.Verbs == nil {
			e.Verbs = []string{"get", "patch", "update"}
		}
		endpoints = append(endpoints, e.tracking(p.Only, p.Except))
	}
	if k.Scale != nil {
		endpoints = append(endpoints, scaleEndpoint(r).tracking(nil, nil))
	}
	for _, a := range k.Actions {
		endpoints = append(endpoints, &Endpoint{Resource: r, Subresource: a.Name, Kind: a.Kind, Verbs: []string{"create"}, blank: a.New, action: &a})
	}
	for _, s := range k.Streams {
		endpoints = append(endpoints, &Endpoint{Resource: r, Subresource: s.Name, Kind: r.GroupVersion().WithKind(s.Kind), Verbs: s.Verbs, Stream: true})
	}
	return endpoints
}

// tracking makes the endpoint keep managedFields.
func (e *Endpoint) tracking(only, except [][]string) *Endpoint {
	config := ownership.Config{
		Kind: e.Kind, Subresource: e.Subresource, Only: only, Except: except,
		New:     func() runtime.Object { return e.New() },
		Default: func(obj runtime.Object) { e.Default(obj.(Object)) },
	}
	if rules := &e.Resource.rules; e.scale == nil {
		if rules.Custom != nil {
			config.Types = rules.Custom.Types
		}
		if rules.Versions != nil {
			config.Convert = func(obj runtime.Object, to schema.GroupVersion) (runtime.Object, error) {
				return e.Resource.Convert(obj.(Object), to)
			}
		}
	}
	e.owners = ownership.NewManager(config)
	return e
}

// Allows reports whether the endpoint serves a verb.
func (e *Endpoint) Allows(verb string) bool { return slices.Contains(e.Verbs, verb) }

// New returns an empty object of the kind that the endpoint takes.
func (e *Endpoint) New() Object {
	obj := e.blank()
	obj.GetObjectKind().SetGroupVersionKind(e.Kind)
	return obj
}

// HasProtobuf reports whether the endpoint's kind has that encoding. Clients that prefer it also accept JSON.
func (e *Endpoint) HasProtobuf() bool { return e.Resource.protobuf || !e.takesWholeObject() }

// Variant names how the endpoint shows stored objects, for caching their encodings.
func (e *Endpoint) Variant() string {
	variant := e.Kind.Group + "/" + e.Kind.Version + "/" + e.Kind.Kind
	if custom := e.Resource.rules.Custom; custom != nil {
		variant += "/" + custom.ID
	}
	return variant
}

// takesWholeObject reports whether the endpoint's kind is its resource's.
func (e *Endpoint) takesWholeObject() bool { return e.scale == nil && e.action == nil }

// Default fills in what a client left out of an object sent to the endpoint.
func (e *Endpoint) Default(obj Object) {
	if e.takesWholeObject() {
		e.Resource.rules.Default(obj)
	}
}

// Read returns what a client of the endpoint sees of a stored object. The result is shared.
func (e *Endpoint) Read(item *store.Item) (Object, error) {
	obj, err := e.Resource.Read(item)
	if err != nil || e.scale == nil {
		return obj, err
	}
	return e.scaleOf(obj)
}
