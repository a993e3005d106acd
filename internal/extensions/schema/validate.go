package schema

import (
	"context"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel/model"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/listtype"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/objectmeta"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	"k8s.io/apiserver/pkg/cel/common"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"proa.dev/proa/internal/registry/check"
)

// rules are what a schema demands of values.
type rules struct {
	structure     *structural.Structural
	whole, status keywords
	expressions   *cel.Validator // nil if there are none
	// Most schemas have neither of these, which saves a walk each.
	hasKeyedLists, hasResources bool
}

// keywords are the OpenAPI rules, such as required and maximum.
type keywords struct {
	accepts   test
	validator validation.SchemaValidator
}

func newKeywords(s *spec.Schema) keywords {
	return keywords{acceptor(s), validation.NewSchemaValidatorFromOpenAPI(s)}
}

func newRules(source *apiextensionsv1.CustomResourceValidation, structure *structural.Structural) (*rules, error) {
	props, err := toInternal(source)
	if err != nil {
		return nil, err
	}
	_, openAPI, err := validation.NewSchemaValidator(props)
	if err != nil {
		return nil, err
	}
	r := &rules{
		structure: structure, whole: newKeywords(openAPI), status: newKeywords(new(openAPI.Properties["status"])),
		expressions: cel.NewValidator(structure, true, celconfig.PerCallLimit),
	}
	(&structural.Visitor{Structural: func(s *structural.Structural) (changed bool) {
		r.hasKeyedLists = r.hasKeyedLists || s.XListType != nil && *s.XListType != "atomic"
		r.hasResources = r.hasResources || s.XEmbeddedResource
		return false
	}}).Visit(structure)
	return r, nil
}

// Validate reports what is wrong with obj. On update it ratchets: a fault in a field that has not
// changed is let be, so that a stricter schema does not lock the objects that were there before it.
func (s *Schema) Validate(c check.Check, obj, old *unstructured.Unstructured) {
	s.validate(c, obj, old, func(r *rules, change *common.CorrelatedObject) field.ErrorList {
		faults := r.whole.check(nil, obj.Object, change)
		if r.hasResources {
			faults = append(faults, objectmeta.Validate(context.Background(), nil, obj.Object, r.structure, false)...)
		}
		return faults
	})
}

// ValidateStatus is Validate for a write to the status subresource.
func (s *Schema) ValidateStatus(c check.Check, obj, old *unstructured.Unstructured) {
	s.validate(c, obj, old, func(r *rules, change *common.CorrelatedObject) field.ErrorList {
		if status, found := obj.Object["status"]; found {
			return r.status.check(field.NewPath("status"), status, change.Key("status"))
		}
		return nil
	})
}

func (s *Schema) validate(c check.Check, obj, old *unstructured.Unstructured, values func(*rules, *common.CorrelatedObject) field.ErrorList) {
	r, err := s.rules()
	if err != nil {
		c.Add(field.ErrorList{field.InternalError(nil, err)})
		return
	}
	var change *common.CorrelatedObject
	var was map[string]any
	if old != nil {
		was = old.Object
		change = common.NewCorrelatedObject(obj.Object, was, &model.Structural{Structural: r.structure})
	}
	faults := values(r, change)
	if repeats := r.repeats(obj.Object); len(repeats) > 0 && len(r.repeats(was)) == 0 {
		faults = append(faults, repeats...)
	}
	c.Add(faults)
	switch {
	case r.expressions == nil:
	case slices.ContainsFunc(faults, undoesCostEstimate):
		c.Invalid("", nil, "some validation rules were not checked because the object was invalid; correct the existing errors to complete validation")
	default:
		ctx := warning.WithWarningRecorder(context.Background(), warner{c})
		faults, _ = r.expressions.Validate(ctx, nil, r.structure, obj.Object, was, celconfig.RuntimeCELCostBudget, cel.WithRatcheting(change))
		c.Add(faults)
	}
}

// check validates value. change is nil if there is no older value.
func (k keywords) check(path *field.Path, value any, change *common.CorrelatedObject) field.ErrorList {
	switch {
	case k.accepts(value):
		return nil
	case change == nil:
		return validation.ValidateCustomResource(path, value, k.validator)
	}
	return validation.ValidateCustomResourceUpdate(path, value, change.OldValue, k.validator, validation.WithRatcheting(change))
}

// repeats finds the items of sets and maps that are not unique.
func (r *rules) repeats(content map[string]any) field.ErrorList {
	if !r.hasKeyedLists {
		return nil
	}
	return listtype.ValidateListSetsAndMaps(nil, r.structure, content)
}

// undoesCostEstimate reports whether a fault breaks the types or sizes that CEL rules were compiled for.
func undoesCostEstimate(fault *field.Error) bool {
	switch fault.Type {
	case field.ErrorTypeTypeInvalid, field.ErrorTypeRequired, field.ErrorTypeNotSupported, field.ErrorTypeTooLong, field.ErrorTypeTooMany:
		return true
	}
	return false
}

// warner passes on the failures of rules that ratcheting lets through.
type warner struct{ check.Check }

func (w warner) AddWarning(_, text string) { w.Warn("", "%s", text) }
