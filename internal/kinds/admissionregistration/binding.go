package admissionregistration

import (
	"cmp"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

type (
	validatingBinding = admissionv1.ValidatingAdmissionPolicyBinding
	mutatingBinding   = admissionv1.MutatingAdmissionPolicyBinding
)

// ValidatingAdmissionPolicyBindings apply a policy to some requests, with its parameters, and say
// what a failure leads to.
var ValidatingAdmissionPolicyBindings = registry.Define(registry.Kind[*validatingBinding]{
	Names:          names("validatingadmissionpolicybindings"),
	Generation:     true,
	RequireVersion: true,
	Default:        func(b *validatingBinding) { defaultMatch(b.Spec.MatchResources) },
	Validate: func(c check.Check, b, _ *validatingBinding) {
		validateBinding(c.Field("spec"), b.Spec.PolicyName, b.Spec.ParamRef, b.Spec.MatchResources)
		validateActions(c.Field("spec.validationActions"), b.Spec.ValidationActions)
	},
	Columns: []registry.Column[*validatingBinding]{
		{Name: "PolicyName", Value: func(b *validatingBinding) any { return b.Spec.PolicyName }},
		{Name: "ParamRef", Value: func(b *validatingBinding) any { return paramRef(b.Spec.ParamRef) }},
		{Name: "Age"},
	},
})

// MutatingAdmissionPolicyBindings apply a mutating policy to some requests, with its parameters.
var MutatingAdmissionPolicyBindings = registry.Define(registry.Kind[*mutatingBinding]{
	Names:          names("mutatingadmissionpolicybindings"),
	Generation:     true,
	RequireVersion: true,
	Default:        func(b *mutatingBinding) { defaultMatch(b.Spec.MatchResources) },
	Validate: func(c check.Check, b, _ *mutatingBinding) {
		validateBinding(c.Field("spec"), b.Spec.PolicyName, b.Spec.ParamRef, b.Spec.MatchResources)
		check.Optional(c, "spec.matchResources", b.Spec.MatchResources, validateMutable)
	},
	Columns: []registry.Column[*mutatingBinding]{
		{Name: "PolicyName", Value: func(b *mutatingBinding) any { return b.Spec.PolicyName }},
		{Name: "ParamRef", Value: func(b *mutatingBinding) any { return paramRef(b.Spec.ParamRef) }},
		{Name: "Age"},
	},
})

func validateBinding(c check.Check, policy string, params *admissionv1.ParamRef, match *admissionv1.MatchResources) {
	c.Is("policyName", policy, validation.IsDNS1123Subdomain)
	check.Optional(c, "matchResources", match, validateMatch)
	check.Optional(c, "paramRef", params, func(c check.Check, ref *admissionv1.ParamRef) {
		c.ExactlyOne(check.Has("selector", ref.Selector), check.Choice{Name: "name", Set: ref.Name != ""})
		c.IfSet("name", ref.Name, content.IsPathSegmentName)
		c.Selector("selector", ref.Selector)
		check.OneOf(c, "parameterNotFoundAction", ptr.Deref(ref.ParameterNotFoundAction, ""), admissionv1.DenyAction, admissionv1.AllowAction)
	})
}

func validateActions(c check.Check, actions []admissionv1.ValidationAction) {
	c.Require("", len(actions) > 0)
	check.Distinct(c, "", actions)
	check.Each(c, "", actions, func(c check.Check, action *admissionv1.ValidationAction) {
		check.OneOf(c, "", *action, admissionv1.Audit, admissionv1.Deny, admissionv1.Warn)
	})
	c.That("", actions, !slices.Contains(actions, admissionv1.Deny) || !slices.Contains(actions, admissionv1.Warn),
		"must not contain both Deny and Warn, which would say the same thing twice")
}

func paramRef(ref *admissionv1.ParamRef) string {
	switch {
	case ref == nil:
		return "<unset>"
	case ref.Selector != nil:
		return ref.Selector.String()
	}
	return cmp.Or(ref.Namespace, "*") + "/" + ref.Name
}
