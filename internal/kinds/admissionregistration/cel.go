package admissionregistration

import (
	"strings"
	"sync"

	"github.com/google/cel-go/cel"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation/field"
	admissioncel "k8s.io/apiserver/pkg/admission/plugin/cel"
	apiservercel "k8s.io/apiserver/pkg/cel"
	"k8s.io/apiserver/pkg/cel/environment"

	"proa.dev/proa/internal/registry/check"
)

// plainCompiler is built when first needed, because it is large.
var plainCompiler = sync.OnceValue(func() admissioncel.Compiler { return admissioncel.NewCompiler(baseEnvironment()) })

func baseEnvironment() *environment.EnvSet {
	return environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion())
}

// An expression is CEL text and the types that it may give, as the compiler wants them.
type expression struct {
	name, text string
	gives      []*cel.Type
}

func (e expression) GetName() string          { return e.name }
func (e expression) GetExpression() string    { return e.text }
func (e expression) ReturnTypes() []*cel.Type { return e.gives }

// A scope is what expressions can refer to.
type scope struct {
	declared  admissioncel.OptionalVariableDeclarations
	variables admissioncel.Compiler // nil if there are none
}

// requestScope is that of match conditions: the request, and the parameters of a policy that has some.
func requestScope(params *admissionv1.ParamKind) scope {
	return scope{declared: admissioncel.OptionalVariableDeclarations{HasParams: params != nil, HasAuthorizer: true}}
}

// validateVariables checks a policy's variables, each of which may use those before it. It returns s with them all.
func (s scope) validateVariables(c check.Check, variables []admissionv1.Variable) scope {
	if len(variables) == 0 {
		return s
	}
	compiler, err := admissioncel.NewCompositedCompiler(baseEnvironment())
	if err != nil {
		c.Add(field.ErrorList{field.InternalError(c.Path("variables"), err)})
		return s
	}
	check.Each(c, "variables", variables, func(c check.Check, v *admissionv1.Variable) {
		c.Is("name", v.Name, content.IsCIdentifier)
		escaped, _ := apiservercel.Escape(v.Name)
		c.That("name", v.Name, escaped != "__"+v.Name+"__", "is a reserved word in CEL")
		if c.Require("expression", strings.TrimSpace(v.Expression) != "") {
			e := expression{v.Name, v.Expression, []*cel.Type{cel.AnyType, cel.DynType}}
			report(c, "expression", compiler.CompileAndStoreVariable(e, s.declared, environment.NewExpressions))
		}
	})
	s.variables = compiler
	return s
}

// validate wants text to be an expression that gives one of these types.
func (s scope) validate(c check.Check, name, text string, gives ...*cel.Type) {
	if text = strings.TrimSpace(text); !c.Require(name, text != "") {
		return
	}
	compiler := s.variables
	if compiler == nil {
		compiler = plainCompiler()
	}
	report(c, name, compiler.CompileCELExpression(expression{text: text, gives: gives}, s.declared, environment.NewExpressions))
}

func report(c check.Check, name string, result admissioncel.CompilationResult) {
	if result.Error != nil {
		c.Invalid(name, result.ExpressionAccessor.GetExpression(), "%s", result.Error.Detail)
	}
}

func (s scope) validateConditions(c check.Check, conditions []admissionv1.MatchCondition) {
	if !c.MaxItems("matchConditions", len(conditions), 64) {
		return
	}
	check.Unique(c, "matchConditions", conditions, "name", func(m *admissionv1.MatchCondition) string { return m.Name })
	check.Each(c, "matchConditions", conditions, func(c check.Check, m *admissionv1.MatchCondition) {
		c.Is("name", m.Name, content.IsLabelKey)
		s.validate(c, "expression", m.Expression, cel.BoolType)
	})
}
