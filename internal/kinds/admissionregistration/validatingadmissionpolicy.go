package admissionregistration

import (
	"strings"

	"github.com/google/cel-go/cel"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/util/jsonpath"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

type validatingPolicy = admissionv1.ValidatingAdmissionPolicy

// ValidatingAdmissionPolicies are rules in CEL that may refuse writes, once a binding applies them.
var ValidatingAdmissionPolicies = registry.Define(registry.Kind[*validatingPolicy]{
	Names:          names("validatingadmissionpolicies"),
	Generation:     true,
	RequireVersion: true,
	Default: func(p *validatingPolicy) {
		podspec.FillPointer(&p.Spec.FailurePolicy, admissionv1.Fail)
		defaultMatch(p.Spec.MatchConstraints)
	},
	Validate: validateValidatingPolicy,
	Status:   registry.BareStatus(func(p *validatingPolicy) *admissionv1.ValidatingAdmissionPolicyStatus { return &p.Status }, validatePolicyStatus),
	Columns: []registry.Column[*validatingPolicy]{
		{Name: "Validations", Type: "integer", Value: func(p *validatingPolicy) any { return int64(len(p.Spec.Validations)) }},
		{Name: "ParamKind", Value: func(p *validatingPolicy) any { return paramKind(p.Spec.ParamKind) }},
		{Name: "Age"},
	},
})

func validateValidatingPolicy(c check.Check, p, old *validatingPolicy) {
	spec := &p.Spec
	if old != nil && equality.Semantic.DeepEqual(spec, &old.Spec) {
		return // compiling is slow
	}
	c = c.Field("spec")
	validatePolicy(c, spec.ParamKind, spec.MatchConstraints, spec.FailurePolicy)
	s := requestScope(spec.ParamKind)
	s.validateConditions(c, spec.MatchConditions)
	s = s.validateVariables(c, spec.Variables)
	if len(spec.Validations)+len(spec.AuditAnnotations) == 0 {
		c.Required("validations", "validations or auditAnnotations must contain at least one item")
	}
	check.Each(c, "validations", spec.Validations, s.validateValidation)
	c.MaxItems("auditAnnotations", len(spec.AuditAnnotations), 20)
	check.Unique(c, "auditAnnotations", spec.AuditAnnotations, "key", func(a *admissionv1.AuditAnnotation) string { return a.Key })
	check.Each(c, "auditAnnotations", spec.AuditAnnotations, func(c check.Check, a *admissionv1.AuditAnnotation) {
		c.Is("key", p.Name+"/"+a.Key, content.IsLabelKey) // as the audit log will show it
		if c.MaxLength("valueExpression", strings.TrimSpace(a.ValueExpression), 5<<10) {
			s.validate(c, "valueExpression", a.ValueExpression, cel.StringType, cel.NullType)
		}
	})
}

// validatePolicy checks what both kinds of policy have. c stands for the spec.
func validatePolicy(c check.Check, params *admissionv1.ParamKind, match *admissionv1.MatchResources, onFailure *admissionv1.FailurePolicyType) {
	check.NilOrOneOf(c, "failurePolicy", onFailure, admissionv1.Fail, admissionv1.Ignore)
	if c.Require("matchConstraints", match != nil) {
		c.Require("matchConstraints.resourceRules", len(match.ResourceRules) > 0)
		validateMatch(c.Field("matchConstraints"), match)
	}
	if params == nil {
		return
	}
	c.Is("paramKind.kind", strings.ToLower(params.Kind), validation.IsDNS1035Label)
	version, _ := schema.ParseGroupVersion(params.APIVersion) // if it is malformed, it has no version
	c.IfSet("paramKind.apiVersion", version.Group, validation.IsDNS1123Subdomain)
	c.Is("paramKind.apiVersion", version.Version, validation.IsDNS1035Label)
}

func (s scope) validateValidation(c check.Check, v *admissionv1.Validation) {
	s.validate(c, "expression", v.Expression, cel.BoolType)
	if v.MessageExpression != "" {
		s.declared.HasAuthorizer = false // a message could leak what it says
		s.validate(c, "messageExpression", v.MessageExpression, cel.StringType)
	}
	message := strings.TrimSpace(v.Message)
	c.That("message", v.Message, v.Message == "" || message != "" && !strings.ContainsAny(message, "\r\n"), "must be one line that is not blank")
	check.NilOrOneOf(c, "reason", v.Reason, metav1.StatusReasonForbidden, metav1.StatusReasonInvalid, metav1.StatusReasonRequestEntityTooLarge)
}

func validatePolicyStatus(c check.Check, p, _ *validatingPolicy) {
	c.Conditions("status.conditions", p.Status.Conditions)
	warnings := ptr.Deref(p.Status.TypeChecking, admissionv1.TypeChecking{}).ExpressionWarnings
	check.Each(c, "status.typeChecking.expressionWarnings", warnings, func(c check.Check, w *admissionv1.ExpressionWarning) {
		c.Require("warning", w.Warning != "")
		if ref := strings.TrimSpace(w.FieldRef); c.Require("fieldRef", ref != "") {
			c.That("fieldRef", ref, jsonpath.New("").Parse("{"+ref+"}") == nil, "must be a JSONPath")
		}
	})
}

func paramKind(params *admissionv1.ParamKind) string {
	if params == nil {
		return "<unset>"
	}
	return params.APIVersion + "/" + params.Kind
}
