package store

import (
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A Resource tells the store how to decode and index the objects of one built-in type.
type Resource struct {
	Name    string
	Kind    schema.GroupVersionKind
	New     func() Object
	Indexes map[string]func(Object) []string
	// Restore, if set, fills in what protobuf does not keep of an object that has been decoded. It must write
	// only where something is missing, since the rest may be shared.
	Restore func(Object)
}

// A Schema lists the built-in resources. Objects of any other resource are kept unstructured, so
// the store opens without knowing which custom resources are defined.
type Schema struct {
	byName map[string]Resource
	byType map[reflect.Type]string
}

// NewSchema returns the schema of these resources.
func NewSchema(resources ...Resource) *Schema {
	s := &Schema{map[string]Resource{}, map[reflect.Type]string{}}
	for _, r := range resources {
		s.byName[r.Name] = r
		s.byType[reflect.TypeOf(r.New())] = r.Name
	}
	return s
}

// ResourceOf returns the resource whose objects have type T. It panics if there is none, since
// reading a type that is never stored is a mistake in the program.
func ResourceOf[T Object](s *Schema) string {
	resource, found := s.byType[reflect.TypeFor[T]()]
	if !found {
		panic(fmt.Sprintf("store: no resource holds objects of type %v", reflect.TypeFor[T]()))
	}
	return resource
}

// Holds reports whether a resource is built in.
func (s *Schema) Holds(resource string) bool {
	_, found := s.byName[resource]
	return found
}

// KeyOf returns the key of a built-in object, and whether its type is stored at all.
func (s *Schema) KeyOf(obj Object) (Key, bool) {
	resource, found := s.byType[reflect.TypeOf(obj)]
	return Key{resource, obj.GetNamespace(), obj.GetName()}, found
}

func (s *Schema) newItem(path string, obj Object, size int) *Item {
	item := &Item{Key: ParseKey(path), Object: obj, path: path, size: size}
	labels, owners, indexes := obj.GetLabels(), obj.GetOwnerReferences(), s.byName[item.Resource].Indexes
	terms := make([]Term, 0, len(labels)+len(owners)+len(indexes))
	for key, value := range labels {
		terms = append(terms, Label(key, value))
	}
	for _, owner := range owners {
		terms = append(terms, Owner(owner.UID))
	}
	for name, values := range indexes {
		for _, value := range values(obj) {
			terms = append(terms, Indexed(name, value))
		}
	}
	slices.SortFunc(terms, compareTerms)
	item.terms = slices.Compact(terms)
	return item
}
