package openapi

import (
	"encoding/json"
	"path"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/cel/openapi/resolver"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// SchemaOf returns the v3 schema of a built-in kind, with each reference replaced by its target.
func SchemaOf(kind schema.GroupVersionKind) (*spec.Schema, error) {
	definitions, err := newDefinitions(v3)
	if err != nil {
		return nil, err
	}
	return resolver.PopulateRefs(func(ref string) (*spec.Schema, bool) {
		s := &spec.Schema{}
		return s, json.Unmarshal(definitions.find(path.Base(ref)), s) == nil
	}, definitionName(kind))
}
