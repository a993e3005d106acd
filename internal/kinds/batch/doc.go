// Package batch defines the kinds of the batch API group.
package batch
