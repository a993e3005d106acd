package hooks

import (
	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating/patch"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/matchconditions"
	"k8s.io/apiserver/pkg/cel/environment"
)

// A scope compiles the expressions of one policy. One that doesn't compile fails when it is evaluated.
type scope struct {
	compiler *cel.CompositedCompiler
	declared cel.OptionalVariableDeclarations
}

func newScope(params *admissionv1.ParamKind, variables []admissionv1.Variable) (s scope, err error) {
	s.declared = cel.OptionalVariableDeclarations{HasParams: params != nil, HasAuthorizer: true}
	if s.compiler, err = cel.NewCompositedCompiler(environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion())); err != nil {
		return s, err
	}
	for _, v := range variables {
		s.compiler.CompileAndStoreVariable(&validating.Variable{Name: v.Name, Expression: v.Expression}, s.declared, environment.StoredExpressions)
	}
	return s, nil
}

func compileEach[T any](s scope, list []T, expression func(T) cel.ExpressionAccessor) cel.ConditionEvaluator {
	expressions := make([]cel.ExpressionAccessor, len(list))
	for i, item := range list {
		expressions[i] = expression(item)
	}
	return s.compiler.CompileCondition(expressions, s.declared, environment.StoredExpressions)
}

func (s scope) matcher(policy string, conditions []admissionv1.MatchCondition, onFailure *admissionv1.FailurePolicyType) matchconditions.Matcher {
	if len(conditions) == 0 {
		return nil
	}
	compiled := compileEach(s, conditions, func(c admissionv1.MatchCondition) cel.ExpressionAccessor {
		return &matchconditions.MatchCondition{Name: c.Name, Expression: c.Expression}
	})
	return matchconditions.NewMatcher(compiled, onFailure, "policy", "validate", policy)
}

func compileValidating(policy *validating.Policy) (validating.Validator, error) {
	spec := &policy.Spec
	s, err := newScope(spec.ParamKind, spec.Variables)
	if err != nil {
		return nil, err
	}
	matcher := s.matcher(policy.Name, spec.MatchConditions, spec.FailurePolicy)
	checks := compileEach(s, spec.Validations, func(v admissionv1.Validation) cel.ExpressionAccessor {
		return &validating.ValidationCondition{Expression: v.Expression, Message: v.Message, Reason: v.Reason}
	})
	annotations := compileEach(s, spec.AuditAnnotations, func(a admissionv1.AuditAnnotation) cel.ExpressionAccessor {
		return &validating.AuditAnnotationCondition{Key: a.Key, ValueExpression: a.ValueExpression}
	})
	s.declared.HasAuthorizer = false // a message could leak what it says
	messages := compileEach(s, spec.Validations, func(v admissionv1.Validation) cel.ExpressionAccessor {
		if v.MessageExpression == "" {
			return nil
		}
		return &validating.MessageExpressionCondition{MessageExpression: v.MessageExpression}
	})
	return validating.NewValidator(checks, matcher, annotations, messages, spec.FailurePolicy, nil), nil
}

func compileMutating(policy *mutating.Policy) (compiled mutating.PolicyEvaluator, _ error) {
	spec := &policy.Spec
	s, err := newScope(spec.ParamKind, spec.Variables)
	if err != nil {
		return compiled, err
	}
	compiled.CompositedCompiler, compiled.Matcher = s.compiler, s.matcher(policy.Name, spec.MatchConditions, spec.FailurePolicy)
	s.declared.HasPatchTypes = true
	for _, m := range spec.Mutations {
		compiled.Mutators = append(compiled.Mutators, s.patcher(m))
	}
	return compiled, nil
}

func (s scope) patcher(m admissionv1.Mutation) patch.Patcher {
	compile := func(e cel.ExpressionAccessor) cel.MutatingEvaluator {
		return s.compiler.CompileMutatingEvaluator(e, s.declared, environment.StoredExpressions)
	}
	if m.PatchType == admissionv1.PatchTypeJSONPatch {
		return patch.NewJSONPatcher(compile(&patch.JSONPatchCondition{Expression: m.JSONPatch.Expression}))
	}
	return patch.NewApplyConfigurationPatcher(compile(&patch.ApplyConfigurationCondition{Expression: m.ApplyConfiguration.Expression}))
}
