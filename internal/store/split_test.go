package store_test

import (
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"proa.dev/proa/internal/store"
	"proa.dev/proa/internal/store/pebble"
)

func TestASplitKeepsTwoStoresApart(t *testing.T) {
	disk := vfs.NewMem()
	open := func() (split *store.Split, local *store.Store, used bool) {
		split = store.NewSplit(must(pebble.OpenOn(disk, "data", quiet)))
		local = must(store.Open(split, schema))
		select {
		case <-split.Used():
			used = true
		default:
		}
		return split, local, used
	}
	owners := func(s *store.Store) (owners string) {
		for item := range s.Snapshot().Select(store.Query{}) {
			owners += item.Key.String() + " of " + item.Get("owner")
		}
		return owners
	}
	split, local, used := open()
	must(local.Commit(t.Context(), write(object("a", "x", map[string]string{"owner": "local"}), 0)))
	federation := must(store.Open(split.Federation(), schema))
	last := must(federation.Commit(t.Context(), write(object("a", "x", map[string]string{"owner": "federation"}), 0))).Revision
	for _, wantUsed := range []bool{false, true} {
		if used != wantUsed || owners(local) != "configmaps/a/x of local" || owners(federation) != "configmaps/a/x of federation" {
			t.Errorf("used is %v, and the stores hold %q and %q", used, owners(local), owners(federation))
		}
		if a, b := local.Snapshot().Revision(), federation.Snapshot().Revision(); a != last || b != last {
			t.Errorf("the revisions are %d and %d, want %d", a, b, last)
		}
		must(0, federation.Close())
		must(0, local.Close())
		split, local, used = open()
		federation = must(store.Open(split.Federation(), schema))
	}
	must(0, local.Close())
}
