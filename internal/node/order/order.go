// Package order compares what package cmp can't.
package order

// FalseFirst is like cmp.Compare, for booleans.
func FalseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}
