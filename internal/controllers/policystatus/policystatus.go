// Package policystatus checks the expressions of each ValidatingAdmissionPolicy against the schemas of
// the kinds that it matches. A misspelt field is a warning in the status, and changes nothing else.
package policystatus

import (
	"encoding/json"
	"errors"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/cel/openapi/resolver"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/openapi"
	"proa.dev/proa/internal/store"
)

// New returns the controller.
func New() control.Controller { return control.For("validatingadmissionpolicy-status", plan) }

func plan(v *control.View, policy *admissionv1.ValidatingAdmissionPolicy) []control.Action {
	if policy.Status.ObservedGeneration >= policy.Generation {
		return nil
	}
	checker := validating.TypeChecker{SchemaResolver: kinds{view: v}, RestMapper: kinds{view: v}}
	warnings := checker.Check(policy)
	return []control.Action{control.UpdateStatus(policy, func(p *admissionv1.ValidatingAdmissionPolicy) {
		p.Status.ObservedGeneration, p.Status.TypeChecking = p.Generation, &admissionv1.TypeChecking{ExpressionWarnings: warnings}
	})}
}

// kinds tells the type checker what is served. Of a RESTMapper, that calls only KindsFor.
type kinds struct {
	meta.RESTMapper
	view *control.View
}

func (k kinds) KindsFor(url schema.GroupVersionResource) ([]schema.GroupVersionKind, error) {
	if resource := k.view.Catalog().Resource(url); resource != nil {
		return []schema.GroupVersionKind{resource.GroupVersionKind()}, nil
	}
	return nil, nil
}

func (k kinds) ResolveSchema(kind schema.GroupVersionKind) (*spec.Schema, error) {
	resource := k.view.Kind(kind.GroupKind())
	switch {
	case resource == nil:
		return nil, resolver.ErrSchemaNotFound
	case resource.Custom() == nil:
		return openapi.SchemaOf(kind)
	}
	crd := store.Get[*apiextensionsv1.CustomResourceDefinition](k.view, "", resource.Storage())
	if crd == nil {
		return nil, resolver.ErrSchemaNotFound
	}
	source, err := apihelpers.GetSchemaForVersion(crd, kind.Version)
	if err != nil || source == nil {
		return nil, errors.Join(resolver.ErrSchemaNotFound, err)
	}
	return customSchema(source.OpenAPIV3Schema)
}

// customSchema adds the fields that every object has, and a definition leaves out.
func customSchema(source *apiextensionsv1.JSONSchemaProps) (*spec.Schema, error) {
	builtIn, err := openapi.SchemaOf(corev1.SchemeGroupVersion.WithKind("ConfigMap"))
	if err != nil {
		return nil, err
	}
	data, err := json.Marshal(source)
	if err != nil {
		return nil, err
	}
	custom := &spec.Schema{}
	if err := json.Unmarshal(data, custom); err != nil {
		return nil, err
	}
	for _, name := range []string{"apiVersion", "kind", "metadata"} {
		custom.SetProperty(name, builtIn.Properties[name])
	}
	return custom, nil
}
