// Package check collects the faults of an object, each with the path of its field, so that a
// validation rule takes about a line.
//
// A rule's name argument is relative to the Check. It may be dotted ("spec.replicas"), or "" for the
// field that the Check itself stands for. A rule returns whether it held, to guard the next.
package check

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation/field"
)

// A Check stands for one field of the object being validated.
type Check struct {
	path   *field.Path
	report *Report
}

// A Report is all that the rules found.
type Report struct {
	Errors   field.ErrorList
	Warnings []string
}

// Root returns the Check for the whole object.
func (r *Report) Root() Check { return Check{report: r} }

// Field returns the Check for a field below c.
func (c Check) Field(name string) Check { return Check{c.Path(name), c.report} }

// Index returns the Check for an element of the list c.
func (c Check) Index(i int) Check { return Check{c.path.Index(i), c.report} }

// Key returns the Check for an entry of the map c.
func (c Check) Key(key string) Check { return Check{c.path.Key(key), c.report} }

// Path returns the path of a field, for validators from libraries. Pass their result to Add.
func (c Check) Path(name string) *field.Path {
	if name == "" {
		return c.path
	}
	return c.path.Child(name)
}

// Add records faults, and reports whether there were none.
func (c Check) Add(faults field.ErrorList) bool {
	for _, e := range faults {
		c.fault(e)
	}
	return len(faults) == 0
}

// MaxFaults bounds a Report. A large body can have millions, and the time that it takes to join their
// messages grows with the square of their number.
const MaxFaults = 100

func (c Check) fault(e *field.Error) {
	if len(c.report.Errors) < MaxFaults {
		c.report.Errors = append(c.report.Errors, e)
	}
}

// Required records that a field is missing. why may be empty.
func (c Check) Required(name, why string) { c.fault(field.Required(c.Path(name), why)) }

// Invalid records that a field's value is wrong.
func (c Check) Invalid(name string, value any, why string, args ...any) {
	c.fault(field.Invalid(c.Path(name), value, fmt.Sprintf(why, args...)))
}

// Forbidden records that a field may not be set, or not to this.
func (c Check) Forbidden(name, why string, args ...any) {
	c.fault(field.Forbidden(c.Path(name), fmt.Sprintf(why, args...)))
}

// Duplicate records that a value has been used before.
func (c Check) Duplicate(name string, value any) { c.fault(field.Duplicate(c.Path(name), value)) }

// NotFound records that a value refers to nothing.
func (c Check) NotFound(name string, value any) { c.fault(field.NotFound(c.Path(name), value)) }

// Warn tells the client something about a field, without refusing the object.
func (c Check) Warn(name, message string, args ...any) {
	message = fmt.Sprintf(message, args...)
	if path := c.Path(name); path != nil {
		message = path.String() + ": " + message
	}
	c.report.Warnings = append(c.report.Warnings, message)
}
