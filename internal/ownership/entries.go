package ownership

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	smdschema "sigs.k8s.io/structured-merge-diff/v6/schema"
)

const fieldsType = "FieldsV1"

// entry is an element of managedFields, with its set ready for editing.
type entry struct {
	metav1.ManagedFieldsEntry
	set    string
	shared *sharedSet     // once the set has changed
	stored map[string]any // how a custom resource held the entry
}

func (e *entry) sameWriter(other *entry) bool {
	return e.Manager == other.Manager && e.Operation == other.Operation && e.Subresource == other.Subresource
}

func (e *entry) seconds() int64 {
	if e.Time == nil {
		return 0
	}
	return e.Time.Unix()
}

// now has the precision of the wire format, so that a stored object equals its own round trip.
func now() *metav1.Time { return new(metav1.Unix(time.Now().Unix(), 0)) }

func metadata(u *unstructured.Unstructured) map[string]any {
	m, _ := u.Object["metadata"].(map[string]any)
	return m
}

// sendsEntries reports whether a write tries to set managedFields itself, by sending ones that differ.
func sendsEntries(old, obj runtime.Object) bool {
	if u, ok := obj.(*unstructured.Unstructured); ok {
		sent := metadata(u)["managedFields"]
		return sent != nil && !equalJSON(sent, metadata(old.(*unstructured.Unstructured))["managedFields"])
	}
	sent := obj.(metav1.Object).GetManagedFields()
	return sent != nil && !slices.EqualFunc(sent, old.(metav1.Object).GetManagedFields(), func(a, b metav1.ManagedFieldsEntry) bool {
		if a.FieldsV1 != b.FieldsV1 && (a.FieldsV1 == nil || b.FieldsV1 == nil || !a.FieldsV1.Equal(*b.FieldsV1)) {
			return false
		}
		sameTime := a.Time.Equal(b.Time)
		a.FieldsV1, a.Time = b.FieldsV1, b.Time
		return sameTime && a == b
	})
}

// readEntries fails if any entry needs the library: it is malformed, or of another version or schema.
func (k *shortcut) readEntries(obj runtime.Object) (entries []entry, ok bool) {
	if u, custom := obj.(*unstructured.Unstructured); custom {
		stored, _ := metadata(u)["managedFields"].([]any)
		entries = make([]entry, len(stored), len(stored)+1)
		for i := range stored {
			entries[i] = k.genericEntry(stored[i])
		}
	} else {
		stored := obj.(metav1.Object).GetManagedFields()
		entries = make([]entry, len(stored), len(stored)+1)
		for i, e := range stored {
			entries[i] = entry{ManagedFieldsEntry: e, set: e.FieldsV1.GetRawString()}
		}
	}
	return entries, !slices.ContainsFunc(entries, func(e entry) bool {
		return e.APIVersion != k.version || e.FieldsType != fieldsType || e.set == "" ||
			e.Operation != metav1.ManagedFieldsOperationUpdate && e.Operation != metav1.ManagedFieldsOperationApply
	})
}

// genericEntry reads an entry of a custom resource. Its set is empty if that fails.
func (k *shortcut) genericEntry(stored any) (e entry) {
	e.stored, _ = stored.(map[string]any)
	text := func(name string) string {
		s, _ := e.stored[name].(string)
		return s
	}
	e.Manager, e.Subresource, e.APIVersion, e.FieldsType = text("manager"), text("subresource"), text("apiVersion"), text("fieldsType")
	e.Operation = metav1.ManagedFieldsOperationType(text("operation"))
	if t, err := time.Parse(time.RFC3339, text("time")); err == nil {
		e.Time = &metav1.Time{Time: t}
	}
	if set, ok := k.appendTree(make([]byte, 0, 1024), e.stored["fieldsV1"], k.root); ok {
		e.set = string(set)
	}
	return e
}

// appendTree encodes a set that is held as maps. It fails if the set reaches
// inside an atomic value, which means that the schema has changed since.
func (k *shortcut) appendTree(out []byte, node any, ref smdschema.TypeRef) (_ []byte, ok bool) {
	tree, ok := node.(map[string]any)
	if !ok || len(tree) == 0 {
		return append(out, emptySet...), ok
	}
	atom, _ := k.schema.Resolve(ref)
	out = append(out, '{')
	for _, child := range treeKeys(tree) {
		var childType smdschema.TypeRef
		switch {
		case child.name == ".":
		case len(child.name) < len("f:"):
			return nil, false
		case child.name[0] == 'f' && atom.Map != nil && atom.Map.ElementRelationship != smdschema.Atomic:
			childType, _ = fieldType(atom.Map, child.name[len("f:"):])
		case child.name[0] != 'f' && atom.List != nil && atom.List.ElementRelationship != smdschema.Atomic:
			childType = atom.List.ElementType
		default:
			return nil, false
		}
		if out, ok = k.appendTree(appendKey(out, child.key), tree[child.name], childType); !ok {
			return nil, false
		}
		out = append(out, ',')
	}
	out[len(out)-1] = '}'
	return out, true
}

type treeKey struct {
	name string
	key  key
}

func treeKeys(tree map[string]any) []treeKey {
	keys := make([]treeKey, 0, len(tree))
	for name := range tree {
		keys = append(keys, treeKey{name, escape(name)})
	}
	slices.SortFunc(keys, func(a, b treeKey) int { return a.key.compare(b.key) })
	return keys
}

// writeEntries stores entries in obj, in stock's order.
func writeEntries(obj runtime.Object, entries []entry) {
	slices.SortFunc(entries, func(a, b entry) int {
		return cmp.Or(cmp.Compare(a.Operation, b.Operation), cmp.Compare(a.seconds(), b.seconds()),
			cmp.Compare(a.Manager, b.Manager), cmp.Compare(a.Subresource, b.Subresource))
	})
	u, custom := obj.(*unstructured.Unstructured)
	switch {
	case len(entries) == 0:
		obj.(metav1.Object).SetManagedFields(nil)
	case custom:
		stored := make([]any, len(entries))
		for i := range entries {
			stored[i] = entries[i].generic()
		}
		if metadata(u) == nil {
			u.Object["metadata"] = map[string]any{}
		}
		metadata(u)["managedFields"] = stored
	default:
		stored := make([]metav1.ManagedFieldsEntry, len(entries))
		for i := range entries {
			stored[i] = entries[i].ManagedFieldsEntry
		}
		obj.(metav1.Object).SetManagedFields(stored)
	}
}

func (e *entry) generic() map[string]any {
	m := map[string]any{"apiVersion": e.APIVersion, "operation": string(e.Operation), "fieldsType": fieldsType, "fieldsV1": e.stored["fieldsV1"]}
	if e.shared != nil {
		m["fieldsV1"] = e.shared.tree()
	}
	if e.Manager != "" {
		m["manager"] = e.Manager
	}
	if e.Subresource != "" {
		m["subresource"] = e.Subresource
	}
	if e.Time != nil {
		m["time"] = e.Time.ToUnstructured()
	}
	return m
}

// roundTimes gives the library's entries the precision of now.
func roundTimes(obj runtime.Object) {
	if _, custom := obj.(*unstructured.Unstructured); custom {
		return // its times are text already
	}
	entries := slices.Clone(obj.(metav1.Object).GetManagedFields())
	for i, e := range entries {
		if e.Time != nil && e.Time.Nanosecond() != 0 {
			entries[i].Time = new(metav1.Unix(e.Time.Unix(), 0))
		}
	}
	obj.(metav1.Object).SetManagedFields(entries)
}
