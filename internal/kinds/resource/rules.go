// Package resource defines the kinds of dynamic resource allocation: drivers publish devices in
// slices, classes sort them, and claims ask for them.
//
// k8s.io/api has generated validators for this group's limits, formats and duplicates. The rules
// here are the rest.
package resource

import (
	"context"
	"maps"
	"slices"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/operation"
	"k8s.io/apimachinery/pkg/api/validate"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/cel/environment"
	dracel "k8s.io/dynamic-resource-allocation/cel"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry/check"
)

// A generated validator checks a value, or only what changed in it if there is an old one.
type generated[T any] func(_ context.Context, _ operation.Operation, _ *field.Path, value, old *T) field.ErrorList

// validateDeclared runs a generated validator on the field that c stands for.
func validateDeclared[T any](c check.Check, rules generated[T], value *T) bool {
	ctx := context.Background()
	op := operation.Operation{Type: operation.Create, Options: map[string]bool{"DRAPartitionableDevicesType": false}}
	return c.Add(validate.FilterEnforcedDeclarativeErrors(ctx, rules(ctx, op, c.Path(""), value, nil), true))
}

func isPoolName(name string) (faults []string) {
	if len(name) > resourcev1.PoolNameMaxLength {
		return []string{validation.MaxLenError(resourcev1.PoolNameMaxLength)}
	}
	for part := range strings.SplitSeq(name, "/") {
		faults = append(faults, validation.IsDNS1123Subdomain(part)...)
	}
	return faults
}

// isAttributeName allows an identifier, which a driver's name and a slash may precede.
func isAttributeName(name string) (faults []string) {
	if domain, id, qualified := strings.Cut(name, "/"); qualified {
		faults, name = podspec.DriverName(domain), id
	}
	if len(name) > resourcev1.DeviceMaxIDLength {
		faults = append(faults, validation.MaxLenError(resourcev1.DeviceMaxIDLength))
	}
	return append(faults, content.IsCIdentifier(name)...)
}

// eachNamed checks the names in a map of attributes or capacities, and applies rule to the values.
func eachNamed[V any](c check.Check, values map[resourcev1.QualifiedName]V, rule func(check.Check, *V)) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		c.Key(string(name)).Is("", string(name), isAttributeName)
		rule(c.Key(string(name)), new(values[name]))
	}
}

func validateSelector(c check.Check, selector *resourcev1.DeviceSelector) {
	if !c.Require("cel", selector.CEL != nil) {
		return
	}
	text := selector.CEL.Expression
	c = c.Field("cel.expression")
	if !c.Require("", text != "") || !c.MaxLength("", text, resourcev1.CELSelectorExpressionMaxLength) {
		return
	}
	compiler := dracel.GetCompiler(dracel.Features{EnableConsumableCapacity: true})
	if result := compiler.CompileCELExpression(text, dracel.Options{EnvType: new(environment.NewExpressions)}); result.Error != nil {
		c.Invalid("", text, "%s", result.Error.Detail)
	} else {
		c.Forbid("", result.MaxCost > resourcev1.CELSelectorExpressionMaxCost, "too complex, exceeds cost limit")
	}
}

func validateConfiguration(c check.Check, config *resourcev1.DeviceConfiguration) {
	if c.Require("opaque", config.Opaque != nil) {
		validateOpaque(c, "opaque.parameters", config.Opaque.Parameters.Raw)
	}
}

// validateOpaque checks data that only a driver understands.
func validateOpaque(c check.Check, name string, data []byte) {
	if c.MaxLength(name, string(data), resourcev1.OpaqueParametersMaxLength) {
		c.JSONObject(name, data)
	}
}

func defaultTaint(taint *resourcev1.DeviceTaint) {
	podspec.FillPointer(&taint.TimeAdded, metav1.Now().Rfc3339Copy())
}

func validateTaint(c check.Check, taint *resourcev1.DeviceTaint) {
	c.Is("key", taint.Key, content.IsLabelKey)
	c.IfSet("value", taint.Value, content.IsLabelValue)
}
