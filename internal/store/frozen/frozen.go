// Package frozen makes the immutable copies that the store keeps of built-in objects.
//
// A copy must be exactly what a restart would load: protobuf rounds times, rewrites quantities and
// forgets empty lists. Decoding the stored bytes would give that, but as an object that shares nothing.
// Copy gives the same value, made of the parts of a similar object wherever those are equal. So a
// status update allocates only a status, and the pods of one template keep one set of containers.
package frozen

import (
	"bytes"
	"maps"
	"reflect"

	corev1 "k8s.io/api/core/v1"
)

// Copy returns what encoding obj as protobuf and decoding it would, which leaves TypeMeta empty.
// obj is a pointer to a message, and the result shares only strings with it. like is nil, or an
// earlier result of the same type.
func Copy[T any](obj, like T) T {
	v := reflect.New(reflect.TypeOf(obj)).Elem()
	v.Set(reflect.ValueOf(obj))
	planOf(v.Type()).detach(v, reflect.ValueOf(like), 0)
	return v.Interface().(T)
}

// maxSharedDepth bounds the work on a deeply nested object, since a part is compared once for each of
// its ancestors that differs.
const maxSharedDepth = 8

// freeze makes v, which is a shallow copy of some part, frozen. like may be the zero Value.
func (p *plan) freeze(v, like reflect.Value, depth int) {
	switch {
	case p.kind == scalar:
	case p.kind == message:
		for _, i := range p.dropped {
			v.Field(i).SetZero()
		}
		for _, f := range p.parts {
			if part := v.Field(f.index); !f.isBlank(part) {
				f.freeze(part, field(like, f.index), depth)
			}
		}
	case like.IsValid() && depth <= maxSharedDepth && p.equal(v, like):
		v.Set(like)
	default:
		p.detach(v, like, depth+1)
	}
}

// isBlank spares most of the fields of most messages any further look.
func (p *plan) isBlank(v reflect.Value) bool {
	switch p.kind {
	case text:
		return v.Len() == 0
	case pointer, list, table, binary:
		return v.IsNil()
	default:
		return false
	}
}

// detach replaces what v refers to with a frozen copy.
func (p *plan) detach(v, like reflect.Value, depth int) {
	switch p.kind {
	case encoded:
		p.codec.roundTrip(v)
	case binary:
		v.SetBytes(bytes.Clone(v.Bytes()))
	case pointer:
		target := reflect.New(v.Type().Elem())
		target.Elem().Set(v.Elem())
		if like.IsValid() {
			like = like.Elem()
		}
		p.element.freeze(target.Elem(), like, depth)
		v.Set(target)
	case list:
		p.detachList(v, like, depth)
	case table:
		p.detachTable(v, like, depth)
	case scalar, text, message:
	}
}

func (p *plan) detachList(v, like reflect.Value, depth int) {
	n := v.Len()
	if n == 0 {
		v.SetZero()
		return
	}
	items := reflect.MakeSlice(v.Type(), n, n)
	reflect.Copy(items, v)
	for i := range n {
		var other reflect.Value
		if like.IsValid() && i < like.Len() {
			other = like.Index(i)
		}
		p.element.freezeElement(items.Index(i), other, depth)
	}
	v.Set(items)
}

func (p *plan) detachTable(v, like reflect.Value, depth int) {
	if v.Len() == 0 {
		v.SetZero()
		return
	}
	if labels, ok := reflect.TypeAssert[map[string]string](v); ok {
		v.Set(reflect.ValueOf(maps.Clone(labels)))
		return
	}
	if amounts, ok := reflect.TypeAssert[corev1.ResourceList](v); ok {
		copied := make(corev1.ResourceList, len(amounts))
		for name, amount := range amounts {
			copied[name] = roundTrip(amount)
		}
		v.Set(reflect.ValueOf(copied))
		return
	}
	copied, value := reflect.MakeMapWithSize(v.Type(), v.Len()), reflect.New(v.Type().Elem()).Elem()
	for entry := v.MapRange(); entry.Next(); {
		var other reflect.Value
		key := entry.Key()
		if like.IsValid() {
			other = like.MapIndex(key)
		}
		value.SetIterValue(entry)
		p.element.freezeElement(value, other, depth)
		copied.SetMapIndex(key, value)
	}
	v.Set(copied)
}

// freezeElement is freeze for an item of a list or a value in a map. Decoding never leaves one of those nil.
func (p *plan) freezeElement(v, like reflect.Value, depth int) {
	if (p.kind == list || p.kind == binary) && v.Len() == 0 {
		v.Set(reflect.MakeSlice(v.Type(), 0, 0))
		return
	}
	p.freeze(v, like, depth)
}

func field(v reflect.Value, i int) reflect.Value {
	if !v.IsValid() {
		return v
	}
	return v.Field(i)
}
