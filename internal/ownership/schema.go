package ownership

import (
	"compress/gzip"
	_ "embed"
	"encoding/gob"
	"errors"
	"fmt"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/managedfields"
	smdschema "sigs.k8s.io/structured-merge-diff/v6/schema"
	"sigs.k8s.io/structured-merge-diff/v6/typed"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

// packedSchema says how each built-in type merges. Running go generate in internal/openapi writes it.
//
//go:embed schema.gob.gz
var packedSchema string

// builtinTypes never changes, so every server in a process shares it.
var builtinTypes = sync.OnceValues(unpackTypes)

// BuiltinTypes returns the schemas by which objects of built-in kinds are merged.
func BuiltinTypes() (managedfields.TypeConverter, error) { return builtinTypes() }

func unpackTypes() (managedfields.TypeConverter, error) {
	unpacked, err := gzip.NewReader(strings.NewReader(packedSchema))
	if err != nil {
		return nil, err
	}
	types := &builtin{schema: &smdschema.Schema{}, names: map[string]*string{}}
	var kinds [][2]string // a kind and the name of its type
	decoder := gob.NewDecoder(unpacked)
	if err := errors.Join(decoder.Decode(&types.schema.Types), decoder.Decode(&kinds)); err != nil {
		return nil, err
	}
	for i := range kinds {
		types.names[kinds[i][0]] = &kinds[i][1]
	}
	return types, nil
}

// builtin pairs objects of built-in kinds with their schemas.
type builtin struct {
	schema *smdschema.Schema
	names  map[string]*string
}

func (b *builtin) ObjectToTyped(obj runtime.Object, opts ...typed.ValidationOptions) (*typed.TypedValue, error) {
	kind := obj.GetObjectKind().GroupVersionKind()
	ref := smdschema.TypeRef{NamedType: b.names[kind.String()]}
	if ref.NamedType == nil {
		return nil, runtime.NewNotRegisteredErrForKind("ownership", kind)
	}
	if u, ok := obj.(*unstructured.Unstructured); ok {
		return typed.AsTyped(value.NewValueInterface(u.Object), b.schema, ref, opts...)
	}
	return typed.ParseableType{Schema: b.schema, TypeRef: ref}.FromStructured(obj, opts...)
}

func (b *builtin) TypedToObject(tv *typed.TypedValue) (runtime.Object, error) {
	content, ok := tv.AsValue().Unstructured().(map[string]any)
	if !ok {
		return nil, fmt.Errorf("a merge gave %v, which is not an object", value.ToString(tv.AsValue()))
	}
	return &unstructured.Unstructured{Object: content}, nil
}
