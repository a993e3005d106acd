package frozen

import (
	"bytes"
	"maps"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Equal reports whether two pointers to messages would be encoded as the same bytes. It does not
// look inside the parts that they share.
func Equal[T any](a, b T) bool {
	return planOf(reflect.TypeOf(a)).equal(reflect.ValueOf(a), reflect.ValueOf(b))
}

func (p *plan) equal(a, b reflect.Value) bool {
	switch p.kind {
	case scalar:
		return a.Equal(b)
	case text:
		return a.String() == b.String()
	case binary:
		return a.IsNil() == b.IsNil() && bytes.Equal(a.Bytes(), b.Bytes())
	case encoded:
		return p.codec.equal(a, b)
	case pointer:
		return a.UnsafePointer() == b.UnsafePointer() || !a.IsNil() && !b.IsNil() && p.element.equal(a.Elem(), b.Elem())
	case message:
		for _, f := range p.fields {
			if !f.equal(a.Field(f.index), b.Field(f.index)) {
				return false
			}
		}
		return true
	default:
		return a.Len() == b.Len() && (a.Len() == 0 || a.UnsafePointer() == b.UnsafePointer() || p.equalElements(a, b))
	}
}

func (p *plan) equalElements(a, b reflect.Value) bool {
	if p.kind == list {
		for i := range a.Len() {
			if !p.element.equal(a.Index(i), b.Index(i)) {
				return false
			}
		}
		return true
	}
	// Reflection allocates for each entry of a map, so the two that every pod has do without it.
	if labels, ok := reflect.TypeAssert[map[string]string](a); ok {
		return maps.Equal(labels, b.Interface().(map[string]string))
	}
	if amounts, ok := reflect.TypeAssert[corev1.ResourceList](a); ok {
		return maps.EqualFunc(amounts, b.Interface().(corev1.ResourceList), func(x, y resource.Quantity) bool { return x == y || x.String() == y.String() })
	}
	for entry := a.MapRange(); entry.Next(); {
		if other := b.MapIndex(entry.Key()); !other.IsValid() || !p.element.equal(entry.Value(), other) {
			return false
		}
	}
	return true
}
