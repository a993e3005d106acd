// Package scheduling defines the kinds of the scheduling API group.
package scheduling
