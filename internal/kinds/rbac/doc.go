// Package rbac defines the kinds of the rbac API group.
package rbac
