// Package policy defines the kinds of the policy API group.
package policy
