package federation

import (
	"bytes"
	"maps"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/store"
)

// contentOf returns an object as a map, which may be the object's own. It may lack managedFields, which are
// half the cost.
func contentOf(obj store.Object) (map[string]any, error) {
	if custom, ok := obj.(*unstructured.Unstructured); ok {
		return custom.Object, nil
	}
	obj = store.ShallowCopy(obj)
	obj.SetManagedFields(nil)
	return runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
}

// templateOf returns what is sent of a hub object: the fields that its users set, and none that the hub
// filled in, since each member fills in its own. content is obj's, and the result shares nothing with it.
func templateOf(ref api.Reference, obj store.Object, content map[string]any) *unstructured.Unstructured {
	// A Secret's stringData is what is owned, and its data is what is kept.
	if owned := ownedFields(obj, ref.APIVersion); owned != nil && ref.Resource != secrets {
		content = withStrategy(pick(content, owned).(map[string]any), content)
	}
	content = maps.Clone(content)
	delete(content, "metadata")
	delete(content, "status")
	template := &unstructured.Unstructured{Object: runtime.DeepCopyJSON(content)}
	template.SetAPIVersion(ref.APIVersion)
	template.SetKind(ref.Kind)
	template.SetNamespace(ref.Namespace)
	template.SetName(ref.Name)
	template.SetLabels(obj.GetLabels())
	template.SetAnnotations(obj.GetAnnotations())
	for _, key := range []string{corev1.LastAppliedConfigAnnotation, api.AdoptAnnotation, api.OrphanedAnnotation} {
		unstructured.RemoveNestedField(template.Object, "metadata", "annotations", key)
	}
	if len(template.GetAnnotations()) == 0 {
		template.SetAnnotations(nil)
	}
	dropAssigned(keyOf(ref).Resource, template.Object)
	return template
}

// withStrategy adds a workload's whole strategy. An apply removes only fields that it owned, and a member
// refuses Recreate or OnDelete next to the defaults of a rolling update.
func withStrategy(picked, whole map[string]any) map[string]any {
	from, _ := whole["spec"].(map[string]any)
	if to, has := picked["spec"].(map[string]any); has && whole["apiVersion"] == "apps/v1" {
		for _, name := range []string{"strategy", "updateStrategy"} {
			if strategy, set := from[name]; set {
				to[name] = strategy
			}
		}
	}
	return picked
}

// dropAssigned removes what the hub assigned, which a user comes to own by applying what kubectl get printed.
func dropAssigned(resource string, template map[string]any) {
	spec, _ := template["spec"].(map[string]any)
	switch {
	case resource == namespaces:
		delete(template, "spec")
	case resource == services && spec["clusterIP"] == api.NoAddress:
		delete(spec, "clusterIP")
		delete(spec, "clusterIPs")
	case resource == jobs && spec["manualSelector"] != true:
		delete(spec, "selector")
		for _, label := range []string{batchv1.ControllerUidLabel, "controller-uid"} {
			unstructured.RemoveNestedField(spec, "template", "metadata", "labels", label)
			unstructured.RemoveNestedField(template, "metadata", "labels", label)
		}
	}
}

// ownedFields returns the fields that some client owns, or nil if managedFields can't tell.
func ownedFields(obj store.Object, apiVersion string) (owned *fieldpath.Set) {
	for _, entry := range obj.GetManagedFields() {
		if entry.Manager == api.Manager || entry.Subresource == "status" {
			continue
		}
		fields := &fieldpath.Set{}
		if entry.APIVersion != apiVersion || entry.FieldsV1 == nil || fields.FromJSON(bytes.NewReader(entry.FieldsV1.GetRawBytes())) != nil {
			return nil
		}
		if owned != nil {
			fields = fields.Union(owned)
		}
		owned = fields
	}
	return owned
}

// pick returns the parts of v that are in a set. A part with nothing listed below it is taken whole.
func pick(v any, set *fieldpath.Set) any {
	part := func(element fieldpath.PathElement, v any) (any, bool) {
		if below, found := set.Children.Get(element); found {
			return pick(v, below), true
		}
		return v, set.Members.Has(element)
	}
	switch v := v.(type) {
	case map[string]any:
		picked := make(map[string]any, len(v))
		for name, field := range v {
			if field, owned := part(fieldpath.PathElement{FieldName: &name}, field); owned {
				picked[name] = field
			}
		}
		return picked
	case []any:
		picked := []any{}
		for i, item := range v {
			if element, found := elementFor(set, i, item); found {
				kept, _ := part(element, item)
				picked = append(picked, withKeys(kept, element))
			}
		}
		return picked
	}
	return v
}

// elementFor finds how a set refers to an item of a list: by its keys, its value or its position.
func elementFor(set *fieldpath.Set, index int, item any) (element fieldpath.PathElement, found bool) {
	fields, _ := item.(map[string]any)
	matches := func(e fieldpath.PathElement) bool {
		if e.Key == nil {
			return e.Value != nil && value.Equals(*e.Value, value.NewValueInterface(item)) || e.Index != nil && *e.Index == index
		}
		for _, key := range *e.Key {
			if field, set := fields[key.Name]; set && !value.Equals(key.Value, value.NewValueInterface(field)) {
				return false
			}
		}
		return true
	}
	consider := func(e fieldpath.PathElement) {
		if !found && matches(e) {
			element, found = e, true
		}
	}
	set.Children.Iterate(consider)
	set.Members.Iterate(consider)
	return element, found
}

// withKeys adds the keys of a list item that were left to their defaults, such as a port's protocol.
func withKeys(item any, element fieldpath.PathElement) any {
	fields, isMap := item.(map[string]any)
	if !isMap || element.Key == nil {
		return item
	}
	fields = maps.Clone(fields)
	for _, key := range *element.Key {
		if _, set := fields[key.Name]; !set && key.Value.IsString() {
			fields[key.Name] = key.Value.AsString()
		}
	}
	return fields
}
