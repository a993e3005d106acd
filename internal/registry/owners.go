package registry

import (
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"proa.dev/proa/internal/store"
)

// A custom resource holds its managedFields as maps, and its accessors encode and decode every field
// set in them. That would be most of the cost of a write, so these functions work on the maps.

func ownersOf(u *unstructured.Unstructured) []any {
	metadata, _ := u.Object["metadata"].(map[string]any)
	entries, _ := metadata["managedFields"].([]any)
	return entries
}

func setOwners(u *unstructured.Unstructured, entries []any) {
	if metadata, ok := u.Object["metadata"].(map[string]any); ok && len(entries) > 0 {
		metadata["managedFields"] = entries
	} else {
		delete(metadata, "managedFields")
	}
}

// shareOwners gives dst the managedFields of src.
func shareOwners(dst, src Object) {
	if u, custom := dst.(*unstructured.Unstructured); custom {
		setOwners(u, ownersOf(src.(*unstructured.Unstructured)))
	} else {
		dst.SetManagedFields(src.GetManagedFields())
	}
}

// validatedMetadata returns obj's metadata, less what validation doesn't read.
func validatedMetadata(obj Object) metav1.Object {
	if u, custom := obj.(*unstructured.Unstructured); custom {
		return withoutFieldSets{u}
	}
	return obj
}

type withoutFieldSets struct{ *unstructured.Unstructured }

func (u withoutFieldSets) GetManagedFields() (entries []metav1.ManagedFieldsEntry) {
	for _, entry := range ownersOf(u.Unstructured) {
		fields, _ := entry.(map[string]any)
		text := func(name string) string {
			value, _ := fields[name].(string)
			return value
		}
		entries = append(entries, metav1.ManagedFieldsEntry{
			Manager: text("manager"), Operation: metav1.ManagedFieldsOperationType(text("operation")),
			APIVersion: text("apiVersion"), FieldsType: text("fieldsType"), Subresource: text("subresource"),
		})
	}
	return entries
}

// sameButForOwnerTimes reports whether a write changes nothing but when its manager last wrote. That
// happens when Prepare undoes the client's change, and storing it would wake every watcher for nothing.
func sameButForOwnerTimes(obj, old Object) bool {
	if u, custom := obj.(*unstructured.Unstructured); custom {
		return store.Same(undated(u), undated(old.(*unstructured.Unstructured)))
	}
	entries, was := obj.GetManagedFields(), old.GetManagedFields()
	if len(entries) != len(was) {
		return false
	}
	backdated := make([]metav1.ManagedFieldsEntry, len(entries))
	for i, entry := range entries {
		entry.Time = was[i].Time
		backdated[i] = entry
	}
	obj = store.ShallowCopy(obj)
	if len(backdated) > 0 {
		obj.SetManagedFields(backdated)
	}
	return store.Same(obj, old)
}

func undated(u *unstructured.Unstructured) Object {
	var entries []any
	for _, entry := range ownersOf(u) {
		fields, _ := entry.(map[string]any)
		fields = maps.Clone(fields)
		delete(fields, "time")
		entries = append(entries, fields)
	}
	u = store.ShallowCopy(u)
	setOwners(u, entries)
	return u
}
