package registry

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A Catalog is the resources that a server has at one moment.
type Catalog struct {
	all       []*Resource
	byURL     map[schema.GroupVersionResource]*Resource
	byKind    map[schema.GroupKind]*Resource
	byStorage map[string]*Resource
}

// NewCatalog returns a catalog of these resources. Within a kind, list the preferred version first.
func NewCatalog(resources []*Resource) *Catalog {
	c := &Catalog{
		byURL:     make(map[schema.GroupVersionResource]*Resource, len(resources)),
		byKind:    make(map[schema.GroupKind]*Resource, len(resources)),
		byStorage: make(map[string]*Resource, len(resources)),
	}
	for _, r := range resources {
		if c.byURL[r.GroupVersionResource()] != nil {
			continue // a custom resource can't take a built-in one's place
		}
		c.all = append(c.all, r)
		c.byURL[r.GroupVersionResource()] = r
		if kind := r.GroupVersionKind().GroupKind(); c.byKind[kind] == nil {
			c.byKind[kind] = r
		}
		if r.Stored() && (c.byStorage[r.storage] == nil || r.IsStorageVersion()) {
			c.byStorage[r.storage] = r
		}
	}
	return c
}

// All returns every resource, in the order of discovery.
func (c *Catalog) All() []*Resource { return c.all }

// Resource returns the resource at a URL, or nil.
func (c *Catalog) Resource(gvr schema.GroupVersionResource) *Resource { return c.byURL[gvr] }

// Kind returns the preferred version of a kind, or nil.
func (c *Catalog) Kind(kind schema.GroupKind) *Resource { return c.byKind[kind] }

// Storing returns the resource for the objects that the store keeps under a name: in their stored
// version, if that is served. It returns nil if there is none.
func (c *Catalog) Storing(storage string) *Resource { return c.byStorage[storage] }

// Of returns the resource of an object whose TypeMeta is set, in the object's version, or nil.
func (c *Catalog) Of(obj Object) *Resource {
	kind := obj.GetObjectKind().GroupVersionKind()
	if r := c.byKind[kind.GroupKind()]; r != nil {
		return c.byURL[kind.GroupVersion().WithResource(r.Plural)]
	}
	return nil
}
