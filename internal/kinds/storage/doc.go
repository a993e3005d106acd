// Package storage defines the kinds of the storage API group.
package storage
