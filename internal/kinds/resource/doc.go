// Package resource defines the kinds of the resource API group.
package resource
