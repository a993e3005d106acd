package ownership

import (
	"errors"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// newLibrary builds the library's field manager, which handles any write.
func newLibrary(c *Config, types managedfields.TypeConverter) (*managedfields.FieldManager, error) {
	gv := c.Kind.GroupVersion()
	versions := []string{gv.Version}
	if c.Types == nil {
		versions = append(versions, "v1", "v2") // every version of a built-in kind resets the same fields
	}
	filters := map[fieldpath.APIVersion]fieldpath.Filter{}
	for _, version := range versions {
		filters[fieldpath.APIVersion(schema.GroupVersion{Group: gv.Group, Version: version}.String())] = ownable{c.Only, c.Except}
	}
	objects := objects{c, types}
	// The variant for custom resources differs only in letting versions span groups, as those of Event do.
	return managedfields.NewDefaultCRDFieldManager(types, objects, objects, objects, c.Kind, gv, c.Subresource, filters)
}

// ownable filters a set down to the fields that a write can own.
type ownable struct{ only, except [][]string }

func (o ownable) Filter(set *fieldpath.Set) *fieldpath.Set {
	for _, path := range o.except {
		set = set.RecursiveDifference(fieldpath.NewSet(fieldPath(path)))
	}
	if len(o.only) == 0 {
		return set
	}
	var matchers []*fieldpath.SetMatcher
	for _, path := range o.only {
		parts := make([]any, len(path))
		for i, name := range path {
			if parts[i] = name; name == anyItem {
				parts[i] = fieldpath.MatchAnyPathElement()
			}
		}
		matchers = append(matchers, fieldpath.MakePrefixMatcherOrDie(parts...))
	}
	return fieldpath.NewIncludeMatcherFilter(matchers...).Filter(set)
}

const anyItem = "*"

func fieldPath(names []string) fieldpath.Path {
	path := make(fieldpath.Path, len(names))
	for i := range names {
		path[i].FieldName = &names[i]
	}
	return path
}

// objects creates, defaults and converts objects for the library. Unlike a
// runtime.Scheme, it neither copies nor writes to an object that needs no conversion.
type objects struct {
	config *Config
	types  managedfields.TypeConverter
}

func (o objects) New(schema.GroupVersionKind) (runtime.Object, error) { return o.config.empty(), nil }

// Default receives the result of a merge.
func (o objects) Default(obj runtime.Object) {
	if u, ok := obj.(*unstructured.Unstructured); ok {
		u.Object = runtime.DeepCopyJSON(u.Object) // a merge shares values with its inputs
	}
	if o.config.Default != nil {
		o.config.Default(obj)
	}
}

func (o objects) ConvertToVersion(obj runtime.Object, target runtime.GroupVersioner) (runtime.Object, error) {
	from := obj.GetObjectKind().GroupVersionKind()
	to, ok := target.(schema.GroupVersion)
	if !ok {
		return nil, fmt.Errorf("convert %s: %s is not a single version", from.Kind, target.Identifier())
	}
	if u, ok := obj.(*unstructured.Unstructured); ok && o.config.Types == nil {
		blank, err := o.convert(o.config.empty(), from.GroupVersion())
		if err != nil {
			return nil, err
		}
		obj = reflect.New(reflect.TypeOf(blank).Elem()).Interface().(runtime.Object)
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, obj); err != nil {
			return nil, err
		}
	}
	return o.convert(obj, to)
}

// convert reports a version that isn't served in the way that makes the library drop its entries.
func (o objects) convert(obj runtime.Object, to schema.GroupVersion) (runtime.Object, error) {
	if obj.GetObjectKind().GroupVersionKind().GroupVersion() == to {
		return obj, nil
	}
	kind := to.WithKind(o.config.Kind.Kind)
	probe := &unstructured.Unstructured{}
	probe.SetGroupVersionKind(kind)
	if _, err := o.types.ObjectToTyped(probe); err != nil || o.config.Convert == nil {
		return nil, runtime.NewNotRegisteredErrForKind("ownership", kind)
	}
	converted, err := o.config.Convert(obj, to)
	if err != nil {
		return nil, err
	}
	if converted.GetObjectKind().GroupVersionKind() != kind {
		converted.GetObjectKind().SetGroupVersionKind(kind)
	}
	return converted, nil
}

func (objects) Convert(_, _, _ any) error { return errors.ErrUnsupported }

func (objects) ConvertFieldLabel(schema.GroupVersionKind, string, string) (string, string, error) {
	return "", "", errors.ErrUnsupported
}
