package ownership

import (
	"bytes"
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	smdschema "sigs.k8s.io/structured-merge-diff/v6/schema"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

// shape is the JSON form of a Go type.
type shape uint8

const (
	scalarShape  shape = iota
	bytesShape         // a string in JSON
	printedShape       // a struct that encodes as a scalar, such as a time or a quantity
	encodedShape       // a struct that encodes itself as any JSON, such as a RawExtension
	structShape
	mapShape
	listShape
)

// plan joins a Go type to its schema, so that two values can be compared as
// their JSON would be, without encoding them or looking anything up.
type plan struct {
	shape   shape
	pointer bool
	atomic  bool // owned as a whole
	ref     smdschema.TypeRef

	encoder   *value.TypeReflectCacheEntry // of printed and encoded shapes
	fields    []field                      // of a struct, in key order
	element   *plan                        // of a map or list
	keyFields []keyField                   // of a list
}

type field struct {
	name      string
	key       key
	index     []int
	omitEmpty bool
	omitZero  func(reflect.Value) bool
	plan      *plan
}

// planner remembers plans, since types repeat and some contain themselves.
type planner struct {
	schema *smdschema.Schema
	known  map[planKey]*plan
}

type planKey struct {
	goType reflect.Type
	rules  *smdschema.Map
}

func (pl *planner) plan(t reflect.Type, ref smdschema.TypeRef) *plan {
	atom, _ := pl.schema.Resolve(ref)
	id := planKey{t, atom.Map}
	if p := pl.known[id]; p != nil {
		return p
	}
	p := &plan{ref: ref, pointer: t.Kind() == reflect.Pointer, atomic: true}
	if p.pointer {
		t = t.Elem()
	}
	// A field that the schema lacks is planned as an atomic value.
	rules, list := cmp.Or(atom.Map, &smdschema.Map{ElementRelationship: smdschema.Atomic}), cmp.Or(atom.List, &smdschema.List{})
	switch p.shape = shapeOf(t); p.shape {
	case printedShape, encodedShape:
		p.encoder = value.TypeReflectEntryOf(t)
	case structShape:
		pl.known[id] = p
		p.atomic, p.fields = rules.ElementRelationship == smdschema.Atomic, pl.fields(t, rules, nil)
		slices.SortFunc(p.fields, func(a, b field) int { return cmp.Compare(a.name, b.name) })
	case mapShape:
		p.atomic, p.element = rules.ElementRelationship == smdschema.Atomic, pl.plan(t.Elem(), rules.ElementType)
	case listShape:
		p.atomic, p.element = list.ElementRelationship != smdschema.Associative, pl.plan(t.Elem(), list.ElementType)
		p.keyFields = keyFields(pl.schema, list)
	case scalarShape, bytesShape:
	}
	return p
}

func shapeOf(t reflect.Type) shape {
	switch t {
	case reflect.TypeFor[metav1.Time](), reflect.TypeFor[metav1.MicroTime](), reflect.TypeFor[resource.Quantity](), reflect.TypeFor[intstr.IntOrString]():
		return printedShape
	}
	switch kind := t.Kind(); {
	case reflect.PointerTo(t).Implements(reflect.TypeFor[interface{ MarshalJSON() ([]byte, error) }]()):
		return encodedShape
	case kind == reflect.Struct:
		return structShape
	case kind == reflect.Map:
		return mapShape
	case kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return bytesShape
	case kind == reflect.Slice:
		return listShape
	}
	return scalarShape
}

func (pl *planner) fields(t reflect.Type, rules *smdschema.Map, prefix []int) (fields []field) {
	for i := range t.NumField() {
		f, index := t.Field(i), append(slices.Clip(prefix), i)
		name, options, _ := strings.Cut(f.Tag.Get("json"), ",")
		switch {
		case name == "" && f.Anonymous:
			fields = append(fields, pl.fields(f.Type, rules, index)...)
		case name != "-" && f.IsExported():
			name = cmp.Or(name, f.Name)
			declared, _ := rules.FindField(name)
			added := field{name: name, key: fieldKey(name), index: index, omitEmpty: strings.Contains(options, "omitempty"), plan: pl.plan(f.Type, declared.Type)}
			if strings.Contains(options, "omitzero") {
				added.omitZero = value.OmitZeroFunc(f.Type)
			}
			fields = append(fields, added)
		}
	}
	return fields
}

// in returns the field's value in a struct. That is invalid if the struct is, or if JSON leaves the field out.
func (f *field) in(parent reflect.Value) reflect.Value {
	if !parent.IsValid() {
		return parent
	}
	v := parent
	for _, i := range f.index {
		v = v.Field(i)
	}
	if f.omitEmpty && isEmpty(v) || f.omitZero != nil && f.omitZero(v) {
		return reflect.Value{}
	}
	return v
}

func isEmpty(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Pointer:
		return v.IsNil()
	case reflect.Map, reflect.Slice, reflect.String:
		return v.Len() == 0
	case reflect.Struct:
		return false
	default:
		return v.IsZero()
	}
}

// content follows a pointer. The result is invalid if v is absent or null.
func (p *plan) content(v reflect.Value) reflect.Value {
	if p.pointer && v.IsValid() {
		v = v.Elem()
	}
	if kind := v.Kind(); (kind == reflect.Map || kind == reflect.Slice) && v.IsNil() {
		return reflect.Value{}
	}
	return v
}

// filled reports whether the content of a container has children.
func (p *plan) filled(v reflect.Value) bool {
	if p.shape == structShape {
		for i := range p.fields {
			if p.fields[i].in(v).IsValid() {
				return true
			}
		}
		return false
	}
	return v.IsValid() && v.Len() > 0
}

// json returns the generic form of the content of a scalar, printed or encoded value.
func (p *plan) json(v reflect.Value) (any, error) {
	switch {
	case !v.IsValid():
		return nil, nil
	case p.encoder != nil:
		return p.encoder.ToUnstructured(v)
	case v.Kind() == reflect.String:
		return v.String(), nil
	case v.CanInt():
		return v.Int(), nil
	}
	return v.Interface(), nil
}

// equal reports whether a and b, either of which may be absent, have the same JSON.
func (p *plan) equal(a, b reflect.Value) bool {
	if !a.IsValid() || !b.IsValid() {
		return a.IsValid() == b.IsValid()
	}
	a, b = p.content(a), p.content(b)
	switch {
	case p.encoder != nil:
		return p.equalEncoded(a, b)
	case !a.IsValid() || !b.IsValid():
		return a.IsValid() == b.IsValid()
	case p.shape == scalarShape:
		return a.Equal(b)
	case p.shape == bytesShape:
		return bytes.Equal(a.Bytes(), b.Bytes())
	case p.shape == structShape:
		for i := range p.fields {
			if f := &p.fields[i]; !f.plan.equal(f.in(a), f.in(b)) {
				return false
			}
		}
		return true
	}
	return a.Len() == b.Len() && (a.UnsafePointer() == b.UnsafePointer() || p.equalElements(a, b))
}

func (p *plan) equalEncoded(a, b reflect.Value) bool {
	if a.IsValid() && b.IsValid() && (p.shape == printedShape && a.Equal(b) || p.shape == encodedShape && reflect.DeepEqual(a.Interface(), b.Interface())) {
		return true
	}
	x, errX := p.json(a)
	y, errY := p.json(b)
	return errX == nil && errY == nil && equalJSON(x, y)
}

func (p *plan) equalElements(a, b reflect.Value) bool {
	if p.shape == listShape {
		for i := range a.Len() {
			if !p.element.equal(a.Index(i), b.Index(i)) {
				return false
			}
		}
		return true
	}
	if labels, ok := reflect.TypeAssert[map[string]string](a); ok {
		return maps.Equal(labels, b.Interface().(map[string]string))
	}
	for entry := a.MapRange(); entry.Next(); {
		if !p.element.equal(entry.Value(), b.MapIndex(entry.Key())) {
			return false
		}
	}
	return true
}
