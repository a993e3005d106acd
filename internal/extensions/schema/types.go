package schema

import (
	"maps"
	"sync"

	generated "k8s.io/apiextensions-apiserver/pkg/generated/openapi"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimeschema "k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// Types returns how server-side apply merges the versions of a kind.
func Types(versions map[runtimeschema.GroupVersionKind]*Schema) (managedfields.TypeConverter, error) {
	models := maps.Clone(metadataModels())
	for kind, s := range versions {
		model := s.structure.ToKubeOpenAPI()
		addResourceFields(model, true)
		model.AddExtension("x-kubernetes-group-version-kind", []any{map[string]any{"group": kind.Group, "version": kind.Version, "kind": kind.Kind}})
		models[kind.Version] = model
	}
	return managedfields.NewTypeConverter(models, false)
}

func reference(name string) spec.Ref { return spec.MustCreateRef("#/definitions/" + name) }

// metadataModels describes ObjectMeta and the types in it. It never changes.
var metadataModels = sync.OnceValue(func() map[string]*spec.Schema {
	definitions, models := generated.GetOpenAPIDefinitions(reference), map[string]*spec.Schema{}
	for wanted := []string{metav1.ObjectMeta{}.OpenAPIModelName()}; len(wanted) > 0; wanted = wanted[1:] {
		definition := definitions[wanted[0]]
		models[wanted[0]], wanted = &definition.Schema, append(wanted, definition.Dependencies...)
	}
	return models
})

// addResourceFields declares what every resource has, at the root and wherever one is embedded.
func addResourceFields(s *spec.Schema, isRoot bool) {
	if s == nil {
		return
	}
	for name, field := range s.Properties {
		addResourceFields(&field, false)
		s.Properties[name] = field
	}
	if s.Items != nil {
		addResourceFields(s.Items.Schema, false)
	}
	if s.AdditionalProperties != nil {
		addResourceFields(s.AdditionalProperties.Schema, false)
	}
	if embedded, _ := s.Extensions.GetBool("x-kubernetes-embedded-resource"); embedded || isRoot {
		s.SetProperty("apiVersion", *spec.StringProperty()).SetProperty("kind", *spec.StringProperty())
		s.SetProperty("metadata", spec.Schema{SchemaProps: spec.SchemaProps{Ref: reference(metav1.ObjectMeta{}.OpenAPIModelName())}})
	}
}
