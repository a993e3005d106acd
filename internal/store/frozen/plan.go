package frozen

import (
	"bytes"
	"reflect"
	"sync"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A kind is how protobuf treats a Go type.
type kind uint8

const (
	scalar  kind = iota
	text         // a string
	binary       // bytes, where empty and nil differ
	encoded      // a struct that encodes itself, and loses something by it
	message
	pointer
	list  // a slice, where empty comes back as nil
	table // a map, likewise
)

// A plan describes a type, so that walking a value looks nothing up.
type plan struct {
	kind    kind
	element *plan
	codec   codec
	fields  []part // of a message
	parts   []part // the fields that are not scalars
	dropped []int  // the fields that are not encoded, such as TypeMeta
}

type part struct {
	index int
	*plan
}

var plans sync.Map // by reflect.Type

func planOf(t reflect.Type) *plan {
	p, known := plans.Load(t)
	if !known {
		p, _ = plans.LoadOrStore(t, planner{}.plan(t))
	}
	return p.(*plan)
}

// A planner remembers its plans, since some types contain themselves.
type planner map[reflect.Type]*plan

func (known planner) plan(t reflect.Type) *plan {
	if p := known[t]; p != nil {
		return p
	}
	p := &plan{codec: codecs[t]}
	known[t] = p
	switch k := t.Kind(); {
	case p.codec.equal != nil:
		p.kind = encoded
	case k == reflect.String:
		p.kind = text
	case k == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		p.kind = binary
	case k == reflect.Slice:
		p.kind = list
	case k == reflect.Map:
		p.kind = table
	case k == reflect.Pointer:
		p.kind = pointer
	case k == reflect.Struct:
		p.kind = message
		known.addFields(p, t)
	}
	if p.kind >= pointer {
		p.element = known.plan(t.Elem())
	}
	return p
}

func (known planner) addFields(p *plan, t reflect.Type) {
	for i := range t.NumField() {
		if tag := t.Field(i).Tag.Get("protobuf"); tag == "" || tag == "-" {
			p.dropped = append(p.dropped, i)
			continue
		}
		f := part{i, known.plan(t.Field(i).Type)}
		if p.fields = append(p.fields, f); f.kind != scalar {
			p.parts = append(p.parts, f)
		}
	}
}

// A codec leaves a type to its own protobuf methods.
type codec struct {
	equal     func(a, b reflect.Value) bool
	roundTrip func(reflect.Value)
}

var codecs = map[reflect.Type]codec{
	reflect.TypeFor[metav1.Time]():       codecOf[metav1.Time](),
	reflect.TypeFor[metav1.MicroTime]():  codecOf[metav1.MicroTime](),
	reflect.TypeFor[resource.Quantity](): codecOf[resource.Quantity](),
}

type encodable[T any] interface {
	*T
	Size() int
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

func codecOf[T comparable, P encodable[T]]() codec {
	get := func(v reflect.Value) T {
		value, _ := reflect.TypeAssert[T](v)
		return value
	}
	return codec{
		equal:     func(a, b reflect.Value) bool { return sameEncoding[T, P](get(a), get(b)) },
		roundTrip: func(v reflect.Value) { *v.Addr().Interface().(*T) = roundTrip[T, P](get(v)) },
	}
}

func sameEncoding[T comparable, P encodable[T]](a, b T) bool {
	return a == b || bytes.Equal(encode[T, P](a), encode[T, P](b))
}

// encode works on a copy, because a Quantity writes to itself when it is first printed.
func encode[T any, P encodable[T]](value T) []byte {
	data, _ := P(&value).Marshal() // none of the three can fail
	return data
}

func roundTrip[T any, P encodable[T]](value T) (decoded T) {
	if P(&decoded).Unmarshal(encode[T, P](value)) != nil {
		return value
	}
	P(&decoded).Size() // prints a Quantity now, while nobody shares it
	return decoded
}
