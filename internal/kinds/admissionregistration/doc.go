// Package admissionregistration defines the kinds of the admissionregistration API group.
package admissionregistration
