package schema

import (
	"math"
	"regexp"
	"slices"
	"sync"
	"unicode/utf8"

	"k8s.io/kube-openapi/pkg/validation/spec"
	"k8s.io/kube-openapi/pkg/validation/strfmt"
	"k8s.io/kube-openapi/pkg/validation/validate"
)

// acceptor returns a test that passes only what the library's validator would. It checks the common
// keywords itself, and asks the library about each field that has others. Whatever fails goes to
// the library whole, which has the last word.
func acceptor(s *spec.Schema) test {
	var quick test
	if len(s.Type) == 1 && len(s.AllOf)+len(s.AnyOf)+len(s.OneOf) == 0 && s.Not == nil && (len(s.Enum) == 0 || s.Type[0] == "string") {
		switch kind := s.Type[0]; {
		case kind == "integer":
			quick = integerAcceptor(s)
		case s.Format != "":
		case kind == "boolean":
			quick = is[bool]
		case kind == "string":
			quick = stringAcceptor(s)
		case kind == "array":
			quick = listAcceptor(s)
		case kind == "object":
			quick = objectAcceptor(s)
		}
	}
	thorough := func(v any) bool { return validate.NewSchemaValidator(s, nil, "", strfmt.Default).Validate(v).IsValid() }
	if quick == nil {
		return thorough
	}
	return func(v any) bool {
		if v == nil {
			return thorough(v)
		}
		return quick(v)
	}
}

// lazyAcceptor spares the work for the many fields of a large schema that no object sets.
func lazyAcceptor(s func() *spec.Schema) test {
	build := sync.OnceValue(func() test { return acceptor(s()) })
	return func(v any) bool { return build()(v) }
}

func within(n int, least, most *int64) bool {
	return (least == nil || int64(n) >= *least) && (most == nil || int64(n) <= *most)
}

func integerAcceptor(s *spec.Schema) test {
	least, most := int64(math.MinInt64), int64(math.MaxInt64)
	if s.Format == "int32" {
		least, most = math.MinInt32, math.MaxInt32
	} else if s.Format != "" && s.Format != "int64" {
		return nil
	}
	isPlain := func(bound *float64) bool {
		return bound == nil || *bound == math.Trunc(*bound) && math.Abs(*bound) <= math.MaxInt32
	}
	if s.MultipleOf != nil || s.ExclusiveMinimum || s.ExclusiveMaximum || !isPlain(s.Minimum) || !isPlain(s.Maximum) {
		return nil
	}
	if s.Minimum != nil {
		least = int64(*s.Minimum)
	}
	if s.Maximum != nil {
		most = int64(*s.Maximum)
	}
	return func(v any) bool {
		n, ok := v.(int64)
		return ok && least <= n && n <= most
	}
}

func stringAcceptor(s *spec.Schema) test {
	pattern, err := regexp.Compile(s.Pattern)
	if err != nil {
		return nil
	}
	return func(v any) bool {
		text, ok := v.(string)
		return ok && within(utf8.RuneCountInString(text), s.MinLength, s.MaxLength) &&
			(len(s.Enum) == 0 || slices.Contains(s.Enum, v)) && (s.Pattern == "" || pattern.MatchString(text))
	}
}

func listAcceptor(s *spec.Schema) test {
	if s.UniqueItems || s.AdditionalItems != nil || s.Items == nil || s.Items.Schema == nil {
		return nil
	}
	item := acceptor(s.Items.Schema)
	return func(v any) bool {
		items, ok := v.([]any)
		return ok && within(len(items), s.MinItems, s.MaxItems) && all(items, item)
	}
}

func objectAcceptor(s *spec.Schema) test {
	if len(s.PatternProperties)+len(s.Dependencies) > 0 || s.AdditionalProperties != nil && s.AdditionalProperties.Schema == nil {
		return nil
	}
	fields := make(map[string]test, len(s.Properties))
	for name := range s.Properties {
		fields[name] = lazyAcceptor(func() *spec.Schema { return new(s.Properties[name]) })
	}
	entry := func(any) bool { return true }
	if s.AdditionalProperties != nil {
		entry = acceptor(s.AdditionalProperties.Schema)
	}
	return func(v any) bool {
		object, ok := v.(map[string]any)
		for name, value := range object {
			holds := fields[name]
			if holds == nil {
				holds = entry
			}
			if !holds(value) {
				return false
			}
		}
		return ok && within(len(object), s.MinProperties, s.MaxProperties) && hasAll(object, s.Required)
	}
}
