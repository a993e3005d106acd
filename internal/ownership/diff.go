package ownership

import (
	"reflect"
	"slices"

	smdschema "sigs.k8s.io/structured-merge-diff/v6/schema"
)

// differ records how two objects differ. This file walks Go structs; json.go walks generic maps.
type differ struct {
	editor
	schema *smdschema.Schema
}

// value compares one path. An invalid reflect.Value is a path that is absent.
func (d *differ) value(k key, p *plan, old, obj reflect.Value, parent *scope) {
	s, allowed := parent.enter(k)
	if !allowed || p.equal(old, obj) {
		return
	}
	a, b := p.content(old), p.content(obj)
	if p.shape == encodedShape {
		x, errX := p.json(a)
		y, errY := p.json(b)
		d.unusual = d.unusual || errX != nil || errY != nil
		d.json(k, p.ref, optional{x, old.IsValid()}, optional{y, obj.IsValid()}, parent)
		return
	}
	whole := p.atomic || old.IsValid() && obj.IsValid() && !p.filled(a) && !p.filled(b)
	at := d.begin(k, effectOn(old.IsValid(), obj.IsValid(), whole), s)
	switch {
	case whole || !a.IsValid() && !b.IsValid():
	case p.shape == structShape:
		d.structFields(p, a, b, s)
	case p.shape == mapShape:
		d.mapEntries(p, a, b, s)
	default:
		d.listItems(p, a, b, s)
	}
	d.finish(at)
}

func (d *differ) structFields(p *plan, old, obj reflect.Value, s *scope) {
	for i := range p.fields {
		f := &p.fields[i]
		if a, b := f.in(old), f.in(obj); a.IsValid() || b.IsValid() {
			d.value(f.key, f.plan, a, b, s)
		}
	}
}

func (d *differ) mapEntries(p *plan, old, obj reflect.Value, s *scope) {
	type entry struct {
		key      key
		old, new reflect.Value
	}
	find := func(m, name reflect.Value) reflect.Value {
		if !m.IsValid() {
			return m
		}
		return m.MapIndex(name)
	}
	entries := make([]entry, 0, 8)
	if obj.IsValid() {
		for it := obj.MapRange(); it.Next(); {
			name, v := it.Key(), it.Value()
			if before := find(old, name); !p.element.equal(before, v) {
				entries = append(entries, entry{fieldKey(name.String()), before, v})
			}
		}
	}
	if old.IsValid() {
		for it := old.MapRange(); it.Next(); {
			if name := it.Key(); !find(obj, name).IsValid() {
				entries = append(entries, entry{key: fieldKey(name.String()), old: it.Value()})
			}
		}
	}
	slices.SortFunc(entries, func(a, b entry) int { return a.key.compare(b.key) })
	for _, e := range entries {
		d.value(e.key, p.element, e.old, e.new, s)
	}
}

func (d *differ) listItems(p *plan, old, obj reflect.Value, s *scope) {
	length := func(list reflect.Value) int {
		if !list.IsValid() {
			return 0
		}
		return list.Len()
	}
	item := func(list reflect.Value, i int) reflect.Value {
		if i < 0 {
			return reflect.Value{}
		}
		return list.Index(i)
	}
	pairs, ok := pairItems(length(old), length(obj),
		func(i int) key { return p.itemKey(old.Index(i)) },
		func(i int) key { return p.itemKey(obj.Index(i)) })
	d.unusual = d.unusual || !ok
	for _, pair := range pairs {
		d.value(pair.key, p.element, item(old, pair.old), item(obj, pair.new), s)
	}
}

// itemKey returns the key of an item of the list that p describes, or "" if it has none.
func (p *plan) itemKey(item reflect.Value) key {
	item = p.element.content(item)
	if len(p.keyFields) == 0 {
		if p.element.shape != scalarShape {
			return ""
		}
		scalar, _ := p.element.json(item)
		return setKey(scalar)
	}
	return itemKey(p.keyFields, func(i int) (any, bool) {
		for j := range p.element.fields {
			if f := &p.element.fields[j]; f.name == p.keyFields[i].name {
				v := f.in(item)
				scalar, _ := f.plan.json(f.plan.content(v)) // scalars always convert
				return scalar, v.IsValid()
			}
		}
		return nil, false
	})
}
