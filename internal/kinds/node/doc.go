// Package node defines the kinds of the node API group.
package node
