package check

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Require wants present to be true.
func (c Check) Require(name string, present bool) bool {
	if !present {
		c.Required(name, "")
	}
	return present
}

// Forbid wants set to be false.
func (c Check) Forbid(name string, set bool, why string) bool {
	if set {
		c.Forbidden(name, "%s", why)
	}
	return !set
}

// That wants ok to be true of a field's value.
func (c Check) That(name string, value any, ok bool, why string) bool {
	if !ok {
		c.Invalid(name, value, "%s", why)
	}
	return ok
}

// A Format returns what is wrong with a string, as the functions of apimachinery's validation package do.
type Format func(string) []string

// Is wants value to be set, and to have a format.
func (c Check) Is(name, value string, format Format) bool {
	return c.Require(name, value != "") && c.IfSet(name, value, format)
}

// IfSet wants value to be empty, or to have a format.
func (c Check) IfSet(name, value string, format Format) bool {
	if value == "" {
		return true
	}
	faults := format(value)
	for _, fault := range faults {
		c.Invalid(name, value, "%s", fault)
	}
	return len(faults) == 0
}

// MaxLength wants value to have at most limit bytes.
func (c Check) MaxLength(name, value string, limit int) bool {
	if len(value) > limit {
		c.fault(field.TooLong(c.Path(name), "", limit))
	}
	return len(value) <= limit
}

// MaxItems wants a list or map of n items to have at most limit.
func (c Check) MaxItems(name string, n, limit int) bool {
	if n > limit {
		c.fault(field.TooMany(c.Path(name), n, limit))
	}
	return n <= limit
}

// Unchanged wants an immutable field to be as it was.
func (c Check) Unchanged(name string, value, old any) bool {
	return c.That(name, value, equality.Semantic.DeepEqual(value, old), validation.FieldImmutableErrorMsg)
}

// Labels wants valid label keys and values.
func (c Check) Labels(name string, labels map[string]string) bool {
	return len(labels) == 0 || c.Add(metavalidation.ValidateLabels(labels, c.Path(name)))
}

// Selector wants a valid label selector, or nil.
func (c Check) Selector(name string, selector *metav1.LabelSelector) bool {
	return c.Add(metavalidation.ValidateLabelSelector(selector, metavalidation.LabelSelectorValidationOptions{}, c.Path(name)))
}

// Conditions wants valid standard conditions.
func (c Check) Conditions(name string, conditions []metav1.Condition) bool {
	return c.Add(metavalidation.ValidateConditions(conditions, c.Path(name)))
}

// OneOf wants value to be among allowed. Include "" if the field is optional.
func OneOf[S ~string](c Check, name string, value S, allowed ...S) bool {
	switch {
	case slices.Contains(allowed, value):
		return true
	case value == "":
		c.Required(name, "")
	default:
		c.fault(field.NotSupported(c.Path(name), value, slices.Clone(allowed)))
	}
	return false
}

// NilOrOneOf is OneOf for a field that may be nil.
func NilOrOneOf[S ~string](c Check, name string, value *S, allowed ...S) bool {
	return value == nil || OneOf(c, name, *value, allowed...)
}

// AtLeast wants value to be no less than least.
func AtLeast[N cmp.Ordered](c Check, name string, value, least N) bool {
	if value < least {
		c.Invalid(name, value, "must be greater than or equal to %v", least)
	}
	return value >= least
}

// NilOrAtLeast is AtLeast for a field that may be nil.
func NilOrAtLeast[N cmp.Ordered](c Check, name string, value *N, least N) bool {
	return value == nil || AtLeast(c, name, *value, least)
}

// Between wants value to be from least to most.
func Between[N cmp.Ordered](c Check, name string, value, least, most N) bool {
	ok := least <= value && value <= most
	if !ok {
		c.Invalid(name, value, "must be between %v and %v, inclusive", least, most)
	}
	return ok
}

// NilOrBetween is Between for a field that may be nil.
func NilOrBetween[N cmp.Ordered](c Check, name string, value *N, least, most N) bool {
	return value == nil || Between(c, name, *value, least, most)
}

// Each applies rule to every element of a list.
func Each[E any](c Check, name string, list []E, rule func(Check, *E)) {
	if len(list) == 0 {
		return
	}
	c = c.Field(name)
	for i := range list {
		rule(c.Index(i), &list[i])
	}
}

// Optional applies rule to a field unless it is nil.
func Optional[E any](c Check, name string, value *E, rule func(Check, *E)) {
	if value != nil {
		rule(c.Field(name), value)
	}
}

// Unique wants the elements of a list to differ in key. A repeat is reported at its field keyName.
func Unique[E any, K comparable](c Check, name string, list []E, keyName string, key func(*E) K) {
	if len(list) < 2 {
		return
	}
	seen := make(map[K]bool, len(list))
	for i := range list {
		k := key(&list[i])
		if seen[k] {
			c.Field(name).Index(i).Duplicate(keyName, k)
		}
		seen[k] = true
	}
}

// A Choice is one member of a union of fields.
type Choice struct {
	Name string
	Set  bool
}

// Has is the Choice for a pointer field.
func Has[E any](name string, value *E) Choice { return Choice{name, value != nil} }

// AtMostOne forbids each choice that is set after the first, and returns how many are set.
func (c Check) AtMostOne(choices ...Choice) (set int) {
	first := ""
	for _, choice := range choices {
		if !choice.Set {
			continue
		}
		if set++; set == 1 {
			first = choice.Name
		} else {
			c.Forbidden(choice.Name, "may not be set together with %s", first)
		}
	}
	return set
}

// ExactlyOne is AtMostOne, and also wants one choice to be set.
func (c Check) ExactlyOne(choices ...Choice) bool {
	set := c.AtMostOne(choices...)
	if set == 0 {
		names := make([]string, len(choices))
		for i, choice := range choices {
			names[i] = choice.Name
		}
		c.Required("", fmt.Sprintf("must set one of %s", strings.Join(names, ", ")))
	}
	return set == 1
}
