// Package storagemigration defines the kinds of the storagemigration API group.
package storagemigration
