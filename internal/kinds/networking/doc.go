// Package networking defines the kinds of the networking API group.
package networking
