package kinds_test

import (
	"testing"

	"proa.dev/proa/internal/kinds"
	"proa.dev/proa/internal/kinds/kindtest"
)

// TestScripts runs the scripts in testdata, whose format package kindtest describes.
func TestScripts(t *testing.T) {
	kindtest.Run(t, kinds.BuiltIn(kinds.Config{}), "testdata/*.txtar")
}
