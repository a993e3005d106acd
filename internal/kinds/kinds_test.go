package kinds_test

import (
	"testing"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/kinds"
	"proa.dev/proa/internal/kinds/kindtest"
	"proa.dev/proa/internal/registry/check"
)

// TestScripts runs the scripts in testdata, whose format package kindtest describes.
func TestScripts(t *testing.T) {
	kindtest.Run(t, kinds.BuiltIn(kinds.Config{}), "testdata/*.txtar")
}

// The rules of a Placement's spec have tests of their own.
func TestFederatedScripts(t *testing.T) {
	accept := func(check.Check, *api.PlacementSpec) {}
	kindtest.Run(t, kinds.Federated(accept), "testdata/federation/*.txtar")
}
