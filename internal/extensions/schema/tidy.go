package schema

import (
	"time"

	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
)

// A node is what pruning and defaulting need to know about one place in an object.
type node struct {
	fields    map[string]*node
	defaulted []string // the fields that have a default
	entries   *node    // of a map
	items     *node    // of a list
	nullable  bool
	open      bool // unknown fields are kept
	resource  bool // it has apiVersion, kind and metadata
}

func newNode(s *structural.Structural) *node {
	if s == nil {
		return nil
	}
	n := &node{nullable: s.Nullable, open: s.XPreserveUnknownFields, resource: s.XEmbeddedResource, items: newNode(s.Items)}
	if len(s.Properties) > 0 {
		n.fields = make(map[string]*node, len(s.Properties))
	}
	for name, field := range s.Properties {
		if n.fields[name] = newNode(&field); field.Default.Object != nil {
			n.defaulted = append(n.defaulted, name)
		}
	}
	if s.AdditionalProperties != nil {
		if n.entries = newNode(s.AdditionalProperties.Structural); n.entries == nil {
			n.entries = &node{nullable: true} // additionalProperties: true
		}
	}
	return n
}

// findings say which of the libraries may have something to change. A finding too many only costs time.
type findings byte

const (
	unpruned findings = 1 << iota
	undefaulted
)

func (n *node) inspect(value any) (found findings) {
	switch value := value.(type) {
	case nil:
		if !n.nullable {
			return unpruned | undefaulted
		}
	case map[string]any:
		return n.inspectFields(value)
	case []any:
		if n.items == nil && !n.open {
			return unpruned
		}
		for i := 0; n.items != nil && i < len(value); i++ {
			found |= n.items.inspect(value[i])
		}
	}
	return found
}

func (n *node) inspectFields(object map[string]any) (found findings) {
	for _, name := range n.defaulted {
		if _, set := object[name]; !set {
			found |= undefaulted
		}
	}
	for name, value := range object {
		field := n.fields[name]
		if field == nil {
			field = n.entries
		}
		switch isTidy := resourceFields[name]; {
		case n.resource && isTidy != nil:
			if !isTidy(value) {
				found |= unpruned
			}
			if field != nil {
				found |= field.inspect(value) & undefaulted
			}
		case field != nil:
			found |= field.inspect(value)
		case !n.open:
			found |= unpruned
		}
	}
	return found
}

// A test reports whether a value would come back the same from being decoded into its Go type.
type test = func(any) bool

var resourceFields = map[string]test{
	"apiVersion": is[string], "kind": is[string],
	"metadata": objectOf(map[string]test{
		"name": isText, "generateName": isText, "namespace": isText, "uid": isText, "resourceVersion": isText,
		"generation":                 func(v any) bool { return is[int64](v) && v != int64(0) },
		"deletionGracePeriodSeconds": is[int64], "creationTimestamp": isTime, "deletionTimestamp": isTime,
		"labels": isStringMap, "annotations": isStringMap, "finalizers": listOf(is[string]),
		"ownerReferences": listOf(objectOf(map[string]test{
			"apiVersion": isText, "kind": isText, "name": isText, "uid": isText, "controller": is[bool], "blockOwnerDeletion": is[bool],
		}, "apiVersion", "kind", "name", "uid")),
		"managedFields": listOf(objectOf(map[string]test{
			"manager": isText, "operation": isText, "apiVersion": isText, "subresource": isText,
			"time": isTime, "fieldsType": isText, "fieldsV1": is[map[string]any],
		})),
	}),
}

func is[T any](v any) bool {
	_, ok := v.(T)
	return ok
}

func isText(v any) bool { return is[string](v) && v != "" }

func isTime(v any) bool {
	const utc = "2006-01-02T15:04:05Z"
	text, _ := v.(string)
	t, err := time.Parse(time.RFC3339, text)
	return err == nil && len(text) == len(utc) && !t.IsZero()
}

func isStringMap(v any) bool {
	entries, _ := v.(map[string]any)
	for _, value := range entries {
		if !is[string](value) {
			return false
		}
	}
	return len(entries) > 0
}

func listOf(item test) test {
	return func(v any) bool {
		items, _ := v.([]any)
		return len(items) > 0 && all(items, item)
	}
}

func all(items []any, holds test) bool {
	for _, item := range items {
		if !holds(item) {
			return false
		}
	}
	return true
}

func objectOf(fields map[string]test, required ...string) test {
	return func(v any) bool {
		object, ok := v.(map[string]any)
		for name, value := range object {
			if holds := fields[name]; holds == nil || !holds(value) {
				return false
			}
		}
		return ok && hasAll(object, required)
	}
}

func hasAll(object map[string]any, names []string) bool {
	for _, name := range names {
		if _, found := object[name]; !found {
			return false
		}
	}
	return true
}
