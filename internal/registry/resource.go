package registry

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/deprecation"

	"proa.dev/proa/internal/store"
)

// A Resource is a Kind, ready to serve. It never changes, so many servers can share it.
type Resource struct {
	Names
	rules     Kind[Object]
	storage   string
	warning   string
	protobuf  bool
	main      *Endpoint
	endpoints []*Endpoint
}

func newResource(rules Kind[Object], blank func() Object) *Resource {
	r := &Resource{Names: rules.Names, rules: rules}
	r.storage = r.GroupResource().String()
	if rules.Versions != nil {
		r.storage = rules.Versions.Storage.GroupResource().String()
	}
	r.rules.Columns = withStandardColumns(rules.Columns)
	r.endpoints = endpointsOf(r, blank)
	r.main = r.endpoints[0]
	_, r.protobuf = blank().(store.Message)
	if rules.Custom != nil {
		r.warning = rules.Custom.Warning
	} else {
		r.warning = deprecation.WarningMessage(r.main.New())
	}
	return r
}

// Warning returns what every client of a deprecated resource is told, or "".
func (r *Resource) Warning() string { return r.warning }

// StorageKind returns the type that the resource's objects are kept as.
func (r *Resource) StorageKind() schema.GroupVersionKind {
	if r.rules.Versions == nil {
		return r.GroupVersionKind()
	}
	return r.rules.Versions.Storage.GroupVersion().WithKind(r.Kind)
}

// GroupVersion returns the resource's API group and version.
func (n Names) GroupVersion() schema.GroupVersion {
	return schema.GroupVersion{Group: n.Group, Version: n.Version}
}

// GroupVersionKind returns the type of the resource's objects.
func (n Names) GroupVersionKind() schema.GroupVersionKind { return n.GroupVersion().WithKind(n.Kind) }

// GroupVersionResource returns the resource's place in URLs.
func (n Names) GroupVersionResource() schema.GroupVersionResource {
	return n.GroupVersion().WithResource(n.Plural)
}

// GroupResource returns the resource's name in errors and access rules.
func (n Names) GroupResource() schema.GroupResource {
	return schema.GroupResource{Group: n.Group, Resource: n.Plural}
}

// Storage returns the store's name for the resource. All versions of a kind have the same.
func (r *Resource) Storage() string { return r.storage }

// Stored reports whether the resource's objects are kept, as a TokenReview is not.
func (r *Resource) Stored() bool { return r.rules.Answer == nil }

// IsStorageVersion reports whether objects are kept in this resource's own version.
func (r *Resource) IsStorageVersion() bool {
	return r.Stored() && (r.rules.Versions == nil || r.rules.Versions.Storage == r.GroupVersionResource())
}

// Custom returns what is particular to a custom resource, or nil for a built-in one.
func (r *Resource) Custom() *Custom { return r.rules.Custom }

// Key returns the store's key for one of the resource's objects.
func (r *Resource) Key(namespace, name string) store.Key {
	return store.Key{Resource: r.storage, Namespace: namespace, Name: name}
}

// Endpoints returns the resource's own endpoint, then those of its subresources.
func (r *Resource) Endpoints() []*Endpoint { return r.endpoints }

// Endpoint returns the endpoint of a subresource, or the resource's own for "". It returns nil if there is none.
func (r *Resource) Endpoint(subresource string) *Endpoint {
	if i := slices.IndexFunc(r.endpoints, func(e *Endpoint) bool { return e.Subresource == subresource }); i >= 0 {
		return r.endpoints[i]
	}
	return nil
}

// Convert returns obj, which is in any version of this kind, in another. It may return obj itself.
func (r *Resource) Convert(obj Object, to schema.GroupVersion) (Object, error) {
	if r.rules.Versions == nil || obj.GetObjectKind().GroupVersionKind().GroupVersion() == to {
		return obj, nil
	}
	return r.rules.Versions.Convert(obj, to)
}

// Read returns a stored object in this resource's version. The result is shared.
func (r *Resource) Read(item *store.Item) (Object, error) {
	custom := r.rules.Custom
	if custom == nil {
		return r.Convert(item.Object, r.GroupVersion())
	}
	stored := custom.Read(item.Object)
	obj, err := r.Convert(stored, r.GroupVersion())
	if err != nil || obj == stored {
		return obj, err
	}
	return custom.Prune(obj)
}

// AsStoredNow returns a stored object as a write would store it now, in the current storage version. The result is shared.
func (r *Resource) AsStoredNow(item *store.Item) (Object, error) {
	obj, err := r.Read(item)
	if err != nil {
		return nil, err
	}
	return r.toStorage(obj)
}

func (r *Resource) toStorage(obj Object) (Object, error) {
	if r.rules.Versions == nil {
		return obj, nil
	}
	obj, err := r.Convert(obj, r.rules.Versions.Storage.GroupVersion())
	if err != nil || r.rules.Custom == nil {
		return obj, err
	}
	return r.rules.Custom.Prune(obj)
}

// Schema returns what a store needs to know to hold these built-in resources.
func Schema(resources []*Resource) *store.Schema {
	var stored []store.Resource
	for _, r := range resources {
		if r.IsStorageVersion() {
			stored = append(stored, store.Resource{Name: r.storage, Kind: r.GroupVersionKind(), New: r.main.blank, Indexes: r.rules.Indexes, Restore: r.rules.Restore})
		}
	}
	return store.NewSchema(stored...)
}
