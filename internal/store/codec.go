package store

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
)

// A stored value is one of these bytes, then the object without its resourceVersion, which the
// back end assigns and keeps.
const (
	protobufValue = 'p'
	jsonValue     = 'j'
)

// A Message is an object with generated protobuf methods, as all built-in ones are.
type Message interface {
	Size() int
	MarshalToSizedBuffer([]byte) (int, error)
	Unmarshal([]byte) error
}

func encode(obj Object) ([]byte, error) {
	if m, ok := obj.(Message); ok {
		value := make([]byte, 1+m.Size())
		value[0] = protobufValue
		_, err := m.MarshalToSizedBuffer(value[1:])
		return value, err
	}
	u, ok := obj.(*unstructured.Unstructured)
	if !ok {
		return nil, fmt.Errorf("%T is neither a built-in type nor unstructured", obj)
	}
	data, err := json.Marshal(u.Object)
	return append([]byte{jsonValue}, data...), err
}

func (s *Schema) decode(resource string, value []byte) (Object, error) {
	r, builtIn := s.byName[resource]
	switch {
	case builtIn && len(value) > 0 && value[0] == protobufValue:
		obj := r.New()
		obj.GetObjectKind().SetGroupVersionKind(r.Kind)
		err := obj.(Message).Unmarshal(value[1:])
		if err == nil && r.Restore != nil {
			r.Restore(obj)
		}
		return obj, err
	case !builtIn && len(value) > 0 && value[0] == jsonValue:
		obj := &unstructured.Unstructured{}
		return obj, json.Unmarshal(value[1:], &obj.Object)
	case bytes.HasPrefix(value, []byte("k8s:enc:")):
		return nil, errors.New("it is encrypted; give the --encryption-provider-config that has its key")
	}
	return nil, errors.New("the value is in no format that this version knows")
}

// freeze returns the value to store for obj, and the item that readers will share.
//
// A built-in object is decoded again from that value. Encoding rounds times to seconds and turns
// empty lists into nil, and memory must hold exactly what a restart would load.
func (s *Schema) freeze(key Key, obj Object) (*Item, []byte, error) {
	frozen := ShallowCopy(obj)
	frozen.SetResourceVersion("")
	value, err := encode(frozen)
	if err == nil && value[0] == protobufValue {
		if frozen, err = s.decode(key.Resource, value); err == nil {
			shareManagedFields(frozen, obj)
		}
	}
	if err != nil {
		return nil, nil, fmt.Errorf("encode %s: %w", key, err)
	}
	return s.newItem(key.String(), frozen, len(value)), value, nil
}

// shareManagedFields lets the pods of one template keep a single copy of their largest field.
func shareManagedFields(dst, src Object) {
	entries := dst.GetManagedFields()
	for i, entry := range src.GetManagedFields() {
		entries[i].FieldsV1 = entry.FieldsV1
	}
}

// Same reports whether two objects of one type would be stored as the same bytes.
func Same(a, b Object) bool {
	if m, ok := a.(Message); ok && m.Size() != b.(Message).Size() {
		return false
	}
	x, errX := encode(a)
	y, errY := encode(b)
	return errX == nil && errY == nil && bytes.Equal(x, y)
}

// ShallowCopy returns an object whose top-level and metadata fields can be assigned to without
// changing obj. Their maps, slices and pointers are still obj's.
func ShallowCopy[T Object](obj T) T {
	if u, ok := Object(obj).(*unstructured.Unstructured); ok {
		content := maps.Clone(u.Object)
		if metadata, ok := content["metadata"].(map[string]any); ok {
			content["metadata"] = maps.Clone(metadata)
		}
		return Object(&unstructured.Unstructured{Object: content}).(T)
	}
	from := reflect.ValueOf(obj).Elem()
	to := reflect.New(from.Type())
	to.Elem().Set(from)
	return to.Interface().(T)
}

// WithMetadata returns a shallow copy of obj that has the metadata of another object.
func WithMetadata(obj, from Object) Object {
	obj = ShallowCopy(obj)
	if u, ok := obj.(*unstructured.Unstructured); ok {
		u.Object["metadata"] = ShallowCopy(from.(*unstructured.Unstructured)).Object["metadata"]
	} else {
		*objectMeta(obj) = *objectMeta(from)
	}
	return obj
}

func objectMeta(obj Object) *metav1.ObjectMeta {
	return obj.(metav1.ObjectMetaAccessor).GetObjectMeta().(*metav1.ObjectMeta)
}
