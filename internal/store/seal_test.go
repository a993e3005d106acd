//go:build sealed

package store_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"proa.dev/proa/internal/store"
	"proa.dev/proa/internal/store/pebble"
)

func TestAWriteToASharedObjectIsCaught(t *testing.T) {
	s := must(store.Open(must(pebble.OpenOn(vfs.NewMem(), "data", quiet)), schema))
	item := must(s.Commit(t.Context(), write(object("ns", "m", map[string]string{"app": "web"}), 0)))
	item.Object.GetLabels()["app"] = "db"
	defer func() {
		if p := fmt.Sprint(recover()); !strings.Contains(p, "configmaps/ns/m was written to") {
			t.Errorf("got %s", p)
		}
	}()
	_ = s.Close()
}
