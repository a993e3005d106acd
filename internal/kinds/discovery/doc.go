// Package discovery defines the kinds of the discovery API group.
package discovery
