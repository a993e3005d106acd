package store

import (
	"bytes"
	"errors"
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

// A Message is an object with generated protobuf methods, as all of Kubernetes' own are. Others are kept as JSON.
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
	var content any = obj
	if u, ok := obj.(*unstructured.Unstructured); ok {
		content = u.Object
	}
	return appendJSON(append(make([]byte, 0, 1024), jsonValue), content)
}

func (s *Schema) decode(resource string, value []byte) (Object, error) {
	r, builtIn := s.byName[resource]
	switch {
	case builtIn && len(value) > 0 && (value[0] == protobufValue || value[0] == jsonValue):
		return r.decode(value)
	case !builtIn && len(value) > 0 && value[0] == jsonValue:
		obj := &unstructured.Unstructured{}
		return obj, json.Unmarshal(value[1:], &obj.Object)
	case bytes.HasPrefix(value, []byte("k8s:enc:")):
		return nil, errors.New("it is encrypted; give the --encryption-provider-config that has its key")
	}
	return nil, errUnknownFormat
}

var errUnknownFormat = errors.New("the value is in no format that this version knows")

func (r Resource) decode(value []byte) (obj Object, err error) {
	obj = r.New()
	switch m, isMessage := obj.(Message); {
	case isMessage != (value[0] == protobufValue):
		return nil, errUnknownFormat
	case isMessage:
		err = m.Unmarshal(value[1:])
	default:
		err = json.Unmarshal(value[1:], obj)
	}
	obj.GetObjectKind().SetGroupVersionKind(r.Kind)
	if err == nil && r.Restore != nil {
		r.Restore(obj)
	}
	return obj, err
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
