// Package schema applies the schema of one version of a custom resource to its objects.
//
// The apiextensions libraries define the behaviour: they prune, default and word every error. They
// also allocate at each field, and write to what they are given, which a stored object can't allow.
// So a read-only walk goes first (tidy.go, accept.go), and the libraries are called only if it finds
// something for them to do.
package schema

import (
	"errors"
	"fmt"
	"sync"

	internal "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/objectmeta"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// A Schema is safe for concurrent use.
type Schema struct {
	structure *structural.Structural
	root      *node
	// rules are built on the first write, since compiling CEL is slow and a reader needs none of it.
	rules func() (*rules, error)
}

// New prepares the schema of a version.
func New(source *apiextensionsv1.CustomResourceValidation) (*Schema, error) {
	props, err := toInternal(source)
	if err != nil {
		return nil, err
	}
	structure, err := structural.NewStructural(props)
	if err != nil {
		return nil, fmt.Errorf("the schema is not structural: %w", err)
	}
	if err := defaulting.PruneDefaults(structure); err != nil { // toInternal decoded them afresh
		return nil, fmt.Errorf("prune the schema's defaults: %w", err)
	}
	s := &Schema{structure: structure, root: newNode(structure)}
	s.root.resource = true
	s.rules = sync.OnceValues(func() (*rules, error) { return newRules(source, structure) })
	return s, nil
}

// toInternal converts to the only form that the libraries read. It is large, so it is not kept.
func toInternal(source *apiextensionsv1.CustomResourceValidation) (*internal.JSONSchemaProps, error) {
	if source == nil || source.OpenAPIV3Schema == nil {
		return nil, errors.New("the version has no schema")
	}
	props := &internal.JSONSchemaProps{}
	return props, apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(source.OpenAPIV3Schema, props, nil)
}

// Prune returns obj without the fields that the schema lacks, and the paths of those. It does not
// change obj, and returns obj itself if there is nothing to do. Malformed metadata is an error.
func (s *Schema) Prune(obj *unstructured.Unstructured) (_ *unstructured.Unstructured, unknown []string, err error) {
	if s.root.inspect(obj.Object)&unpruned == 0 {
		return obj, nil, nil
	}
	obj = obj.DeepCopy()
	unknown, err = s.prune(obj.Object, false)
	return obj, unknown, err
}

func (s *Schema) prune(content map[string]any, dropMalformed bool) (unknown []string, err error) {
	unknown = pruning.PruneWithOptions(content, s.structure, true, structural.UnknownFieldPathOptions{TrackUnknownFieldPaths: true})
	defaulting.PruneNonNullableNullsWithoutDefaults(content, s.structure)
	fault, inMetadata := objectmeta.CoerceWithOptions(nil, content, s.structure, true,
		objectmeta.CoerceOptions{DropInvalidFields: dropMalformed, ReturnUnknownFieldPaths: true})
	if fault != nil {
		return nil, fault
	}
	return append(inMetadata, unknown...), nil
}

// Default fills in obj.
func (s *Schema) Default(obj *unstructured.Unstructured) {
	if s.root.inspect(obj.Object)&undefaulted != 0 {
		defaulting.Default(obj.Object, s.structure)
	}
}

// Read returns a stored object pruned and defaulted, since it may have been written under an
// earlier schema. It does not change obj.
func (s *Schema) Read(obj *unstructured.Unstructured) *unstructured.Unstructured {
	if s.root.inspect(obj.Object) == 0 {
		return obj
	}
	content := runtime.DeepCopyJSON(obj.Object)
	_, _ = s.prune(content, true) // what is malformed is dropped
	defaulting.Default(content, s.structure)
	return &unstructured.Unstructured{Object: content}
}
