// Package kinds lists the built-in kinds. Each API group has a package below it, and each kind a file.
package kinds

import (
	"slices"

	"proa.dev/proa/internal/kinds/coordination"
	"proa.dev/proa/internal/registry"
)

// Config is what some kinds need from the server. With the zero value, all can be stored and read.
type Config struct{}

// BuiltIn returns the stored built-in resources, in the order of discovery. Within a group, the
// preferred version is first.
func BuiltIn(_ Config) []*registry.Resource {
	return slices.Concat(
		[]*registry.Resource{coordination.Leases},
	)
}
