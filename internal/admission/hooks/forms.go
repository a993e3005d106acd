package hooks

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/managedfields"

	"proa.dev/proa/internal/ownership"
	"proa.dev/proa/internal/registry"
)

// forms is the versions that one write's object can take. It stands in for a Scheme, which would
// write to the shared objects that it converts, and knows nothing of custom resources.
type forms struct{ w *registry.Write }

func (f forms) GetObjectCreater() runtime.ObjectCreater                       { return f }
func (f forms) GetObjectTyper() runtime.ObjectTyper                           { return f }
func (f forms) GetObjectDefaulter() runtime.ObjectDefaulter                   { return f }
func (f forms) GetObjectConvertor() runtime.ObjectConvertor                   { return f }
func (f forms) GetEquivalentResourceMapper() runtime.EquivalentResourceMapper { return f }

// equivalents returns the endpoints at which the same write could have been made.
func (f forms) equivalents() (endpoints []*registry.Endpoint) {
	for _, r := range f.w.Registry.Catalog().All() {
		if r.Storage() == f.w.Resource.Storage() {
			if e := r.Endpoint(f.w.Subresource); e != nil {
				endpoints = append(endpoints, e)
			}
		}
	}
	return endpoints
}

func (f forms) endpointFor(kind schema.GroupVersionKind) (*registry.Endpoint, error) {
	if kind == f.w.Kind {
		return f.w.Endpoint, nil
	}
	all := f.equivalents()
	if i := slices.IndexFunc(all, func(e *registry.Endpoint) bool { return e.Kind == kind }); i >= 0 {
		return all[i], nil
	}
	return nil, fmt.Errorf("%s is not a version of %s; a patch may not change apiVersion or kind", kind, f.w.Kind.Kind)
}

func (f forms) EquivalentResourcesFor(schema.GroupVersionResource, string) (resources []schema.GroupVersionResource) {
	for _, e := range f.equivalents() {
		resources = append(resources, e.Resource.GroupVersionResource())
	}
	return resources
}

func (f forms) KindFor(resource schema.GroupVersionResource, _ string) schema.GroupVersionKind {
	for _, e := range f.equivalents() {
		if e.Resource.GroupVersionResource() == resource {
			return e.Kind
		}
	}
	return schema.GroupVersionKind{}
}

func (f forms) New(kind schema.GroupVersionKind) (runtime.Object, error) {
	e, err := f.endpointFor(kind)
	if err != nil {
		return nil, err
	}
	if !e.Stream {
		return e.New(), nil
	}
	options := reflect.New(reflect.TypeOf(f.w.Options).Elem()).Interface().(runtime.Object)
	options.GetObjectKind().SetGroupVersionKind(kind)
	return options, nil
}

func kindOf(obj runtime.Object) schema.GroupVersionKind {
	return obj.GetObjectKind().GroupVersionKind()
}

func (forms) ObjectKinds(obj runtime.Object) ([]schema.GroupVersionKind, bool, error) {
	return []schema.GroupVersionKind{kindOf(obj)}, false, nil
}

func (f forms) Recognizes(kind schema.GroupVersionKind) bool {
	_, err := f.endpointFor(kind)
	return err == nil
}

// Default is called with what a patch has made.
func (f forms) Default(obj runtime.Object) {
	e, err := f.endpointFor(kindOf(obj))
	if err != nil || e.Stream {
		return // Convert refuses the one, and the other has no defaults
	}
	// A policy's result may hold parts of the old object or of a parameter, which are shared.
	if u, custom := obj.(*unstructured.Unstructured); custom && recode(u.Object, u) != nil {
		return // it can't be stored either
	}
	e.Default(obj.(registry.Object))
}

func recode(content map[string]any, into runtime.Object) error {
	data, err := json.Marshal(content)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}

// Convert overwrites out, keeping it in its own version.
func (f forms) Convert(in, out, _ any) (err error) {
	obj, to := in.(runtime.Object), kindOf(out.(runtime.Object))
	if from := kindOf(obj); from != to {
		if _, err = f.endpointFor(from); err != nil {
			return err
		}
		if obj, err = f.w.Resource.Convert(obj.(registry.Object), to.GroupVersion()); err != nil {
			return err
		}
	}
	if u, custom := obj.(*unstructured.Unstructured); custom {
		if obj, err = f.w.Resource.Custom().Prune(u); err != nil {
			return err
		}
	}
	reflect.ValueOf(out).Elem().Set(reflect.ValueOf(obj).Elem())
	return nil
}

// ConvertToVersion gives the result of a policy's merge its Go type. It leaves the version alone, as
// the policy's next mutation is written for that one. Convert changes it at the end.
func (f forms) ConvertToVersion(in runtime.Object, _ runtime.GroupVersioner) (runtime.Object, error) {
	merged, untyped := in.(*unstructured.Unstructured)
	if !untyped {
		return in, nil
	}
	out, err := f.New(kindOf(in))
	if err != nil {
		return nil, err
	}
	return out, recode(merged.Object, out)
}

func (forms) ConvertFieldLabel(schema.GroupVersionKind, string, string) (_, _ string, _ error) {
	return "", "", errors.ErrUnsupported
}

// GetTypeConverter returns the schema by which a policy's changes are merged, or nil.
func (f forms) GetTypeConverter(kind schema.GroupVersionKind) managedfields.TypeConverter {
	load := ownership.BuiltinTypes
	if custom := f.w.Resource.Custom(); custom != nil && kind.Group == f.w.Resource.Group {
		load = custom.Types
	}
	types, err := load()
	if err != nil {
		return nil
	}
	return types
}

// Run completes patch.TypeConverterManager. There is nothing to refresh.
func (forms) Run(context.Context) {}
