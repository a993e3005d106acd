package ownership

import (
	"maps"
	"reflect"
	"slices"

	smdschema "sigs.k8s.io/structured-merge-diff/v6/schema"
)

// optional is a generic JSON value, which may be null, or no value at all.
type optional struct {
	value   any
	present bool
}

func lookup(m map[string]any, name string) optional {
	v, present := m[name]
	return optional{v, present}
}

func itemAt(list []any, i int) optional {
	if i < 0 {
		return optional{}
	}
	return optional{list[i], true}
}

func equalJSON(a, b any) bool {
	switch a := a.(type) {
	case map[string]any:
		b, ok := b.(map[string]any)
		return ok && maps.EqualFunc(a, b, equalJSON)
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, equalJSON)
	case int64:
		return b == any(a) || b == any(float64(a))
	case float64:
		n, ok := b.(int64)
		return b == any(a) || ok && float64(n) == a
	case nil, string, bool:
		return a == b
	}
	return reflect.DeepEqual(a, b)
}

// parts returns the children of v that can have owners of their own, and whether v suits the schema.
func parts(atom smdschema.Atom, v any) (fields map[string]any, items []any, suits bool) {
	scalar := func(want smdschema.Scalar) bool {
		return atom.Scalar != nil && (*atom.Scalar == want || *atom.Scalar == smdschema.Untyped)
	}
	switch v := v.(type) {
	case map[string]any:
		if suits = atom.Map != nil; suits && atom.Map.ElementRelationship != smdschema.Atomic {
			fields = v
		}
	case []any:
		if suits = atom.List != nil; suits && atom.List.ElementRelationship != smdschema.Atomic {
			items = v
		}
	case string:
		suits = scalar(smdschema.String)
	case int64, float64:
		suits = scalar(smdschema.Numeric)
	case bool:
		suits = scalar(smdschema.Boolean)
	case nil:
		suits = atom.Scalar != nil || atom.Map != nil || atom.List != nil
	}
	return fields, items, suits
}

// fieldType returns the type of a field or map entry, which is empty if the schema allows no such thing.
func fieldType(rules *smdschema.Map, name string) (ref smdschema.TypeRef, declared bool) {
	if field, ok := rules.FindField(name); ok {
		return field.Type, true
	}
	return rules.ElementType, false
}

// json compares one path of two generic objects.
func (d *differ) json(k key, ref smdschema.TypeRef, old, obj optional, parent *scope) {
	s, allowed := parent.enter(k)
	if !allowed || d.unusual || old.present == obj.present && equalJSON(old.value, obj.value) {
		return
	}
	atom, _ := d.schema.Resolve(ref)
	oldFields, oldItems, oldSuits := parts(atom, old.value)
	newFields, newItems, newSuits := parts(atom, obj.value)
	hasFields, hasItems := len(oldFields)+len(newFields) > 0, len(oldItems)+len(newItems) > 0
	if !oldSuits || !newSuits || hasItems && atom.Map != nil {
		d.unusual = true
		return
	}
	retyped := old.value != nil && obj.value != nil && reflect.TypeOf(old.value) != reflect.TypeOf(obj.value)
	at := d.begin(k, effectOn(old.present, obj.present, retyped || !hasFields && !hasItems), s)
	if hasFields {
		d.jsonFields(atom.Map, oldFields, newFields, s)
	} else if hasItems {
		for _, pair := range d.pairJSON(atom.List, oldItems, newItems) {
			d.json(pair.key, atom.List.ElementType, itemAt(oldItems, pair.old), itemAt(newItems, pair.new), s)
		}
	}
	d.finish(at)
}

func (d *differ) jsonFields(rules *smdschema.Map, old, obj map[string]any, s *scope) {
	for _, name := range sortedNames(old, obj) {
		ref, _ := fieldType(rules, name)
		d.json(fieldKey(name), ref, lookup(old, name), lookup(obj, name), s)
	}
}

// sortedNames returns the names that are in either map.
func sortedNames(a, b map[string]any) []string {
	names := make([]string, 0, max(len(a), len(b)))
	for name := range b {
		names = append(names, name)
	}
	for name := range a {
		if _, seen := b[name]; !seen {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (d *differ) pairJSON(list *smdschema.List, old, obj []any) []pair {
	fields := keyFields(d.schema, list)
	keyOf := func(item any) key {
		if len(fields) == 0 {
			return setKey(item)
		}
		m, ok := item.(map[string]any)
		if !ok {
			return ""
		}
		return itemKey(fields, func(i int) (any, bool) {
			v, found := m[fields[i].name]
			return v, found
		})
	}
	pairs, ok := pairItems(len(old), len(obj), func(i int) key { return keyOf(old[i]) }, func(i int) key { return keyOf(obj[i]) })
	d.unusual = d.unusual || !ok || list.ElementRelationship != smdschema.Associative
	return pairs
}
