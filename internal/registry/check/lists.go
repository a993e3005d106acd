package check

import (
	"slices"
)

// All wants each string of a list to be set, and to have a format.
func All[S ~string](c Check, name string, list []S, format Format) {
	Each(c, name, list, func(c Check, s *S) { c.Is("", string(*s), format) })
}

// Distinct wants no value to be in a list twice.
func Distinct[E comparable](c Check, name string, list []E) {
	Unique(c, name, list, "", func(e *E) E { return *e })
}

// WildcardAlone wants a list to be set, and "*" to have no company in it.
func WildcardAlone[S ~string](c Check, name string, list []S) bool {
	return c.Require(name, len(list) > 0) &&
		c.That(name, list, len(list) == 1 || !slices.Contains(list, "*"), "if '*' is present, nothing else may be")
}
