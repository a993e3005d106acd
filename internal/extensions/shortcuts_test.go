package extensions_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	internal "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/objectmeta"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"

	"proa.dev/proa/internal/extensions/schema"
	"proa.dev/proa/internal/registry/check"
)

var (
	leafSchemas = []string{
		`type: string`, `type: string, minLength: 1, maxLength: 2`, `type: string, pattern: "^a"`, `type: string, enum: [a, bb]`,
		`type: string, format: date`, `type: string, default: a`, `type: boolean`, `type: boolean, enum: [true]`,
		`type: integer`, `type: integer, format: int32`, `type: integer, format: int64, minimum: 0, maximum: 2`, `type: integer, enum: [1]`,
		`type: integer, minimum: 0, exclusiveMinimum: true`, `type: integer, maximum: 1.5`, `type: integer, multipleOf: 2`,
		`type: integer, format: int32, maximum: 4294967295`, `type: number, maximum: 2`, `type: integer, not: {minimum: 2}`,
		`x-kubernetes-int-or-string: true`, `x-kubernetes-preserve-unknown-fields: true`, `type: object, additionalProperties: true`, `type: object`,
	}
	branchSchemas = []string{
		`type: array, items: %s`, `type: array, minItems: 1, maxItems: 1, items: %s`, `type: array, x-kubernetes-preserve-unknown-fields: true, items: %s`,
		`type: object, additionalProperties: %s`, `type: object, minProperties: 1, maxProperties: 1, additionalProperties: %s`,
		`type: object, properties: {a: %s}`, `type: object, required: [a], properties: {a: %s, b: {type: integer, default: 1}}`,
		`type: object, x-kubernetes-preserve-unknown-fields: true, properties: {a: %s}`,
		`type: object, oneOf: [{required: [a]}, {required: [b]}], properties: {a: %s, b: %[1]s}`,
	}
	leafValues   = []string{`null`, `""`, `a`, `bb`, `éé`, `ccc`, `"2020-01-01"`, `true`, `false`, `-1`, `0`, `1`, `2`, `3`, `1.5`, `3000000000`, `{}`, `[]`}
	branchValues = []string{`[%s]`, `[%s, %[1]s]`, `{a: %s}`, `{a: %s}`, `{b: %s}`, `{a: %s, b: 1}`, `{a: %s, c: 1}`}
	metadata     = []string{
		`name: a`, `name: ""`, `name: 1`, `colour: red`, `generation: 0`, `generation: 1`, `labels: {}`, `labels: {a: b}`, `labels: {a: null}`,
		`creationTimestamp: null`, `creationTimestamp: "2020-01-01T00:00:00Z"`, `creationTimestamp: "2020-01-01T01:00:00+01:00"`,
		`creationTimestamp: "0001-01-01T00:00:00Z"`, `finalizers: []`, `finalizers: [a]`, `ownerReferences: [{name: a}]`,
		`ownerReferences: [{apiVersion: v1, kind: A, name: a, uid: b, controller: false}]`, `managedFields: [{manager: a, fieldsV1: {}}]`, `managedFields: [{x: 1}]`,
	}
)

// The walks that spare the libraries' work must never change the outcome.
func TestShortcutsAgreeWithTheLibraries(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from []string) string { return from[random.IntN(len(from))] }
	nest := func(inner string, branches []string, depth int, wrap func(string) string) string {
		for range depth {
			inner = fmt.Sprintf(pick(branches), wrap(inner))
		}
		return wrap(inner)
	}
	accepted := 0
	for range 400 {
		depth := random.IntN(3)
		source := `{type: object, properties: {spec: ` +
			nest(pick(leafSchemas), branchSchemas, depth, func(s string) string { return "{" + s + pick([]string{"", "", ", nullable: true"}) + "}" }) + `}}`
		agrees := referee(t, source)
		for range 40 {
			value := nest(pick(leafValues), branchValues, depth, func(s string) string { return s })
			if agrees(fmt.Sprintf(`{apiVersion: a/v1, kind: A, metadata: {%s}, spec: %s}`, pick([]string{"name: a", pick(metadata)}), value)) {
				accepted++
			}
		}
	}
	if accepted < 1000 {
		t.Errorf("only %d objects were valid, so the shortcuts were hardly tried", accepted)
	}
}

// referee returns a function that compares the two ways on one object, and reports whether it is valid.
func referee(t *testing.T, source string) func(object string) bool {
	var external apiextensionsv1.JSONSchemaProps
	var props internal.JSONSchemaProps
	must(0, yaml.Unmarshal([]byte(source), &external))
	must(0, apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(&external, &props, nil))
	ours, structure := must(schema.New(&apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &external})), must(structural.NewStructural(&props))
	validator, _, _ := validation.NewSchemaValidator(&props)
	return func(object string) bool {
		obj := &unstructured.Unstructured{}
		must(0, yaml.Unmarshal([]byte(object), &obj.Object))
		original, want := obj.DeepCopy(), obj.DeepCopy()
		var report check.Report
		ours.Validate(report.Root(), obj, nil)
		same(t, len(validation.ValidateCustomResource(nil, want.Object, validator)), len(report.Errors))

		pruning.Prune(want.Object, structure, true)
		defaulting.PruneNonNullableNullsWithoutDefaults(want.Object, structure)
		malformed := objectmeta.Coerce(nil, want.Object, structure, true, false) != nil
		pruned, _, err := ours.Prune(obj)
		if same(t, malformed, err != nil); err == nil {
			same(t, want, pruned)
			defaulting.Default(want.Object, structure)
			same(t, want, ours.Read(obj))
		}
		if same(t, original, obj); t.Failed() {
			t.Fatalf("schema %s\nobject %s", source, object)
		}
		return len(report.Errors) == 0
	}
}
