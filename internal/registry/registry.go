// Package registry is the one way to write an object. HTTP handlers and controllers both come here,
// so the same rules hold for both:
//
//	default → field owners → mutating admission → prepare → validate → validating admission → store
//
// What differs between kinds is data, in a Kind.
package registry

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"proa.dev/proa/internal/store"
)

// Definitions is the store's name for CustomResourceDefinitions.
const Definitions = "customresourcedefinitions.apiextensions.k8s.io"

// A Registry serves some resources from a store. Set its fields before the first request.
type Registry struct {
	Store *store.Store
	// Admission sees every write. With none, all are admitted.
	Admission Admission
	// Witness, if set, is how the server's own controllers write. It records the write that it is passed.
	Witness func(ctx context.Context, req *Request, verb string, body runtime.Object, write func(context.Context) (Result, error)) (Result, error)
	// Custom returns the resources that a snapshot's CustomResourceDefinitions define.
	Custom func(*store.Snapshot) []*Resource

	catalog *store.Memo[*Catalog]
}

// Admission changes or refuses writes.
type Admission interface {
	// Mutate may change or replace w.Object.
	Mutate(ctx context.Context, w *Write) error
	// Validate sees the object as it will be stored, and may not change it.
	Validate(ctx context.Context, w *Write) error
}

// New returns a registry of the built-in resources, whose Schema s was opened with.
func New(s *store.Store, builtIn []*Resource) *Registry {
	r := &Registry{Store: s}
	r.catalog = store.NewMemo(func(view *store.Snapshot) *Catalog {
		if r.Custom == nil {
			return NewCatalog(builtIn)
		}
		return NewCatalog(slices.Concat(builtIn, r.Custom(view)))
	}, Definitions)
	return r
}

// Catalog returns the resources that are served now.
func (r *Registry) Catalog() *Catalog { return r.catalog.Get(r.Store.Snapshot()) }

// EndpointOf returns the endpoint for an object, or for one of its subresources. A built-in object
// is known by its Go type, and any other by its TypeMeta.
func (r *Registry) EndpointOf(obj Object, subresource string) (*Endpoint, error) {
	catalog := r.Catalog()
	var resource *Resource
	if key, builtIn := r.Store.Snapshot().Schema().KeyOf(obj); builtIn {
		resource = catalog.Storing(key.Resource)
	} else if resource = catalog.Of(obj); resource == nil {
		return nil, fmt.Errorf("no resource serves %T %s", obj, obj.GetObjectKind().GroupVersionKind())
	}
	endpoint := resource.Endpoint(subresource)
	if endpoint == nil {
		return nil, fmt.Errorf("%s has no subresource %q", resource.GroupResource(), subresource)
	}
	return endpoint, nil
}

// maxAttempts ends a write that never wins. Each lost attempt means that another write succeeded.
const maxAttempts = 256

// retry runs attempt against the latest state until it commits without a conflict.
func (r *Registry) retry(ctx context.Context, req *Request, attempt func(*Write) (Result, error)) (Result, error) {
	view, err := r.Store.Latest(ctx)
	if err != nil {
		return Result{}, err
	}
	for range maxAttempts {
		result, err := attempt(&Write{Request: *req, Registry: r, View: view})
		if !errors.Is(err, store.ErrConflict) {
			return result, err
		}
		view = r.Store.Snapshot()
	}
	return Result{}, req.conflict()
}

// Rewrite changes a stored object with no defaults, admission or validation. It is for Actions, which
// have been admitted and apply rules of their own. edit gets a deep copy, and may run again.
func Rewrite[T Object](ctx context.Context, w *Write, namespace, name string, edit func(T) error) error {
	resource := w.Registry.Catalog().Storing(store.ResourceOf[T](w.View.Schema()))
	req := &Request{Endpoint: resource.main, Namespace: namespace, Name: name, DryRun: w.DryRun}
	_, err := w.Registry.retry(ctx, req, func(w *Write) (Result, error) {
		item := w.View.Get(w.Key())
		if item == nil {
			return Result{}, apierrors.NewNotFound(resource.GroupResource(), name)
		}
		obj := item.Object.DeepCopyObject().(T)
		if err := edit(obj); err != nil {
			return Result{}, err
		}
		return w.commit(ctx, item, item.Object, obj)
	})
	return err
}
