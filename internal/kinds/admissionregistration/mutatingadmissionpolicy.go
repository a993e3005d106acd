package admissionregistration

import (
	"github.com/google/cel-go/cel"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

type mutatingPolicy = admissionv1.MutatingAdmissionPolicy

// MutatingAdmissionPolicies are rules in CEL that change what is written, once a binding applies them.
var MutatingAdmissionPolicies = registry.Define(registry.Kind[*mutatingPolicy]{
	Names:          names("mutatingadmissionpolicies"),
	Generation:     true,
	RequireVersion: true,
	Default: func(p *mutatingPolicy) {
		podspec.FillPointer(&p.Spec.FailurePolicy, admissionv1.Fail)
		defaultMatch(p.Spec.MatchConstraints)
	},
	Validate: validateMutatingPolicy,
	Columns: []registry.Column[*mutatingPolicy]{
		{Name: "Mutations", Type: "integer", Value: func(p *mutatingPolicy) any { return int64(len(p.Spec.Mutations)) }},
		{Name: "ParamKind", Value: func(p *mutatingPolicy) any { return paramKind(p.Spec.ParamKind) }},
		{Name: "Age"},
	},
})

func validateMutatingPolicy(c check.Check, p, old *mutatingPolicy) {
	spec := &p.Spec
	if old != nil && equality.Semantic.DeepEqual(spec, &old.Spec) {
		return // compiling is slow
	}
	c = c.Field("spec")
	validatePolicy(c, spec.ParamKind, spec.MatchConstraints, spec.FailurePolicy)
	check.Optional(c, "matchConstraints", spec.MatchConstraints, validateMutable)
	check.OneOf(c, "reinvocationPolicy", spec.ReinvocationPolicy, admissionv1.IfNeededReinvocationPolicy, admissionv1.NeverReinvocationPolicy)
	s := requestScope(spec.ParamKind)
	s.validateConditions(c, spec.MatchConditions)
	s = s.validateVariables(c, spec.Variables)
	s.declared.HasPatchTypes = true
	c.Require("mutations", len(spec.Mutations) > 0)
	check.Each(c, "mutations", spec.Mutations, func(c check.Check, m *admissionv1.Mutation) {
		check.Union(c, "patchType", m.PatchType, map[admissionv1.PatchType]check.Choice{
			admissionv1.PatchTypeApplyConfiguration: check.Has("applyConfiguration", m.ApplyConfiguration),
			admissionv1.PatchTypeJSONPatch:          check.Has("jsonPatch", m.JSONPatch),
		})
		if m.ApplyConfiguration != nil {
			s.validate(c, "applyConfiguration.expression", m.ApplyConfiguration.Expression, cel.ObjectType("Object"))
		}
		if m.JSONPatch != nil {
			s.validate(c, "jsonPatch.expression", m.JSONPatch.Expression, cel.ListType(cel.ObjectType("JSONPatch")))
		}
	})
}
