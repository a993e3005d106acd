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
	return appendJSON(append(make([]byte, 0, 1024), jsonValue), u.Object)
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
