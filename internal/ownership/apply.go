package ownership

import (
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	smdschema "sigs.k8s.io/structured-merge-diff/v6/schema"
)

// apply handles a valid apply that gives up no field and meets no conflict. It returns nil for any other.
func (k *shortcut) apply(old runtime.Object, config *unstructured.Unstructured, manager string, force bool) runtime.Object {
	create := old == nil
	if create {
		old = k.empty
	}
	entries, ok := k.readEntries(old)
	if _, sent := metadata(config)["managedFields"]; !ok || sent || len(entries) == 0 && !create ||
		config.GroupVersionKind() != k.config.Kind || k.rules.ElementRelationship == smdschema.Atomic {
		return nil
	}
	d := k.differs.Get().(*differ)
	defer k.differs.Put(d)
	d.unusual = false

	entries, self := k.entryOf(entries, manager, metav1.ManagedFieldsOperationApply)
	d.record(func() { d.appliedFields(k.rules, config.Object, k.scope) })
	if givenUp := d.edit(entries[self].set, false); d.unusual || string(givenUp) != emptySet {
		return nil
	}
	k.replaceSet(&entries[self], d.edit(emptySet, true))

	live, err := genericContent(old)
	if err != nil {
		return nil
	}
	merged := d.mergeFields(k.rules, live, config.Object)
	d.record(func() { d.jsonFields(k.rules, live, merged, k.scope) })
	for i := range entries {
		if i != self && k.replaceSet(&entries[i], d.edit(entries[i].set, false)) && !force {
			return nil
		}
	}
	if d.unusual || manager == "kubectl" && hasLastApplied(merged) {
		return nil
	}

	var obj runtime.Object
	if equalJSON(live, merged) {
		obj = withoutEntries(old).DeepCopyObject()
	} else if obj, entries[self].Time = k.finish(merged), now(); obj == nil {
		return nil
	}
	writeEntries(obj, withoutEmpty(entries))
	return obj
}

// hasLastApplied reports whether kubectl's client-side apply has left an annotation, which the library keeps current.
func hasLastApplied(content map[string]any) bool {
	_, found, _ := unstructured.NestedFieldNoCopy(content, "metadata", "annotations", corev1.LastAppliedConfigAnnotation)
	return found
}

// withoutEntries returns a shallow copy of obj that has no managedFields.
func withoutEntries(obj runtime.Object) runtime.Object {
	if u, custom := obj.(*unstructured.Unstructured); custom {
		content := maps.Clone(u.Object)
		if m := maps.Clone(metadata(u)); m != nil {
			delete(m, "managedFields")
			content["metadata"] = m
		}
		return &unstructured.Unstructured{Object: content}
	}
	clone := reflect.New(reflect.TypeOf(obj).Elem())
	clone.Elem().Set(reflect.ValueOf(obj).Elem())
	clone.Interface().(metav1.Object).SetManagedFields(nil)
	return clone.Interface().(runtime.Object)
}

func genericContent(obj runtime.Object) (map[string]any, error) {
	return runtime.DefaultUnstructuredConverter.ToUnstructured(withoutEntries(obj))
}

// finish turns the result of a merge into an object of its own, or nil if it doesn't fit the type.
func (k *shortcut) finish(merged map[string]any) runtime.Object {
	obj := k.config.New()
	if u, custom := obj.(*unstructured.Unstructured); custom {
		u.Object = merged
	} else if runtime.DefaultUnstructuredConverter.FromUnstructured(merged, obj) != nil {
		return nil
	}
	objects{config: k.config}.Default(obj)
	return obj
}

// appliedFields records the fields of a configuration as written, and checks all of it against the schema.
func (d *differ) appliedFields(rules *smdschema.Map, fields map[string]any, s *scope) {
	for _, name := range sortedNames(nil, fields) {
		ref, declared := fieldType(rules, name)
		d.applied(fieldKey(name), ref, fields[name], declared, s)
	}
}

// applied records one value. Naming a declared container doesn't claim it, unless it is an empty object or null.
func (d *differ) applied(k key, ref smdschema.TypeRef, v any, declared bool, parent *scope) {
	s, allowed := parent.enter(k)
	atom, _ := d.schema.Resolve(ref)
	fields, items, suits := parts(atom, v)
	if !suits {
		d.unusual = true
		return
	}
	whole, effect := fields == nil && items == nil, written
	if declared && (len(fields) > 0 || items != nil) {
		effect = untouched
	}
	at := d.begin(k, effect, s)
	switch v := v.(type) {
	case map[string]any:
		d.appliedFields(atom.Map, v, s)
	case []any:
		d.appliedItems(atom.List, v, s)
	}
	if whole {
		d.nodes = d.nodes[:at+1]
	}
	if d.finish(at); !allowed {
		d.nodes = d.nodes[:at]
	}
}

func (d *differ) appliedItems(list *smdschema.List, items []any, s *scope) {
	if list.ElementRelationship == smdschema.Atomic {
		for _, item := range items {
			d.applied("", list.ElementType, item, false, nil)
		}
		return
	}
	for _, pair := range d.pairJSON(list, nil, items) {
		d.applied(pair.key, list.ElementType, items[pair.new], false, s)
	}
}

// merge lays a valid configuration over a live value, changing neither.
func (d *differ) merge(ref smdschema.TypeRef, live, config any) any {
	atom, _ := d.schema.Resolve(ref)
	liveFields, liveItems, suits := parts(atom, live)
	fields, items, _ := parts(atom, config)
	switch {
	case !suits || len(liveItems) > 0 && atom.Map != nil:
		d.unusual = true
	case len(liveFields) > 0 && (fields != nil || config == nil):
		return d.mergeFields(atom.Map, liveFields, fields)
	case len(liveItems) > 0 && (items != nil || config == nil):
		return d.mergeItems(atom.List, liveItems, items)
	}
	return config
}

func (d *differ) mergeFields(rules *smdschema.Map, live, config map[string]any) map[string]any {
	merged := maps.Clone(live)
	for name, v := range config {
		if before, found := live[name]; found {
			ref, _ := fieldType(rules, name)
			v = d.merge(ref, before, v)
		}
		merged[name] = v
	}
	return merged
}

// mergeItems interleaves two lists that agree on the order of the items that they share.
// Before each shared item come the live items that precede it, then the new ones.
func (d *differ) mergeItems(list *smdschema.List, live, config []any) []any {
	partner, shared := slices.Repeat([]int{-1}, len(live)), make([]bool, len(config))
	for _, pair := range d.pairJSON(list, live, config) {
		if pair.old >= 0 && pair.new >= 0 {
			partner[pair.old], shared[pair.new] = pair.new, true
		}
	}
	merged, next := make([]any, 0, len(live)), 0
	for i, item := range live {
		if j := partner[i]; j >= 0 {
			if j < next || slices.Contains(shared[next:j], true) {
				d.unusual = true
				return nil
			}
			merged = append(merged, config[next:j]...)
			item, next = d.merge(list.ElementType, item, config[j]), j+1
		}
		merged = append(merged, item)
	}
	return append(merged, config[next:]...)
}
