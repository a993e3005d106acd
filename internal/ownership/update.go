package ownership

import (
	"cmp"
	"errors"
	"hash/maphash"
	"reflect"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/managedfields"
	smdschema "sigs.k8s.io/structured-merge-diff/v6/schema"
)

// maxUpdaters is the number of update entries past which the library merges the oldest.
const maxUpdaters = 10

// shortcut handles common writes, and declines the others before it has changed anything.
type shortcut struct {
	config  *Config
	version string
	empty   runtime.Object
	schema  *smdschema.Schema
	root    smdschema.TypeRef
	rules   *smdschema.Map // of root
	plan    *plan          // nil for a custom resource
	scope   *scope
	sets    recentSets
	differs sync.Pool
}

func newShortcut(c *Config, types managedfields.TypeConverter) (*shortcut, error) {
	probe := &unstructured.Unstructured{}
	probe.SetGroupVersionKind(c.Kind)
	typed, err := types.ObjectToTyped(probe)
	if err != nil {
		return nil, err
	}
	k := &shortcut{
		config: c, version: c.Kind.GroupVersion().String(), empty: c.empty(),
		schema: typed.Schema(), root: typed.TypeRef(), scope: newScope(c.Only, c.Except),
	}
	atom, _ := k.schema.Resolve(k.root)
	if k.rules = atom.Map; k.rules == nil {
		return nil, errors.New("it is not that of an object")
	}
	k.sets.seed = maphash.MakeSeed()
	k.differs.New = func() any { return &differ{schema: k.schema} }
	if _, custom := k.empty.(*unstructured.Unstructured); !custom {
		k.plan = (&planner{k.schema, map[planKey]*plan{}}).plan(reflect.TypeOf(k.empty), k.root)
	}
	return k, nil
}

// update reports whether it has set the managedFields of obj.
func (k *shortcut) update(old, obj runtime.Object, manager string) bool {
	if old == nil {
		old = k.empty
	}
	entries, ok := k.readEntries(old)
	if !ok || reflect.TypeOf(old) != reflect.TypeOf(k.empty) || reflect.TypeOf(obj) != reflect.TypeOf(k.empty) ||
		k.config.Subresource == "" && sendsEntries(old, obj) {
		return false
	}
	if len(entries) == 0 && old.(metav1.Object).GetUID() != "" {
		writeEntries(obj, nil) // an object whose entries were cleared stays untracked until it is applied
		return true
	}

	d := k.differs.Get().(*differ)
	defer k.differs.Put(d)
	d.unusual = false
	k.diff(d, old, obj)
	self := -1
	if d.writesAny() {
		entries, self = k.entryOf(entries, manager, metav1.ManagedFieldsOperationUpdate)
		entries[self].Time = now()
	}
	for i := range entries {
		k.replaceSet(&entries[i], d.edit(entries[i].set, i == self))
	}
	entries = withoutEmpty(entries)
	if d.unusual || countUpdaters(entries) > maxUpdaters {
		return false
	}
	writeEntries(obj, entries)
	return true
}

func (k *shortcut) diff(d *differ, old, obj runtime.Object) {
	d.record(func() {
		if u, custom := obj.(*unstructured.Unstructured); custom {
			d.jsonFields(k.rules, old.(*unstructured.Unstructured).Object, u.Object, k.scope)
		} else {
			d.structFields(k.plan, reflect.ValueOf(old).Elem(), reflect.ValueOf(obj).Elem(), k.scope)
		}
	})
	d.unusual = d.unusual || k.rules.ElementRelationship == smdschema.Atomic
}

// entryOf finds the entry of a manager, adding an empty one if need be.
func (k *shortcut) entryOf(entries []entry, manager string, operation metav1.ManagedFieldsOperationType) (_ []entry, index int) {
	self := entry{set: emptySet, ManagedFieldsEntry: metav1.ManagedFieldsEntry{
		Manager: cmp.Or(manager, "unknown"), Operation: operation, Subresource: k.config.Subresource,
		APIVersion: k.version, FieldsType: fieldsType,
	}}
	for i := range entries {
		if entries[i].sameWriter(&self) {
			return entries, i
		}
	}
	return append(entries, self), len(entries)
}

func (k *shortcut) replaceSet(e *entry, set []byte) (changed bool) {
	if set == nil || e.set == string(set) {
		return false
	}
	e.shared = k.sets.share(set)
	e.set, e.FieldsV1 = e.shared.encoded, e.shared.fields
	return true
}

func withoutEmpty(entries []entry) []entry {
	return slices.DeleteFunc(entries, func(e entry) bool { return e.set == emptySet })
}

func countUpdaters(entries []entry) (n int) {
	for i := range entries {
		if entries[i].Operation == metav1.ManagedFieldsOperationUpdate {
			n++
		}
	}
	return n
}
