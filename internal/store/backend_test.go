package store_test

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"proa.dev/proa/internal/store"
	"proa.dev/proa/internal/store/pebble"
	"proa.dev/proa/internal/store/storetest"
)

var quiet = slog.New(slog.DiscardHandler)

func TestPebbleMeetsTheContract(t *testing.T) {
	storetest.Run(t, func(t *testing.T) func() store.Backend {
		dir := t.TempDir()
		return func() store.Backend { return must(pebble.Open(dir, quiet)) }
	})
}

// The power fails while writers are busy. Unsynced data survives in part, at random.
func TestPowerLossKeepsAllThatWasVisible(t *testing.T) {
	disk := vfs.NewCrashableMem()
	s := openOn(t, disk)
	var writers sync.WaitGroup
	progress := make(chan struct{}, 400)
	for w := range 8 {
		writers.Go(func() {
			for i := range 50 {
				must(s.Commit(t.Context(), write(object("ns", fmt.Sprint(w, "-", i), nil), 0)))
				progress <- struct{}{}
			}
		})
	}
	random := rand.New(rand.NewPCG(3, 4))
	for range 10 {
		visible := s.Snapshot()
		after := openOn(t, disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50, RNG: random})).Snapshot()
		if after.Revision() < visible.Revision() {
			t.Errorf("the revision went back from %d to %d", visible.Revision(), after.Revision())
		}
		for item := range visible.Select(store.Query{}) {
			if kept := after.Get(item.Key); kept == nil || !store.Same(kept.Object, item.Object) {
				t.Fatalf("%s was lost", item.Key)
			}
		}
		for range 40 {
			<-progress
		}
	}
	writers.Wait()
}

func TestAFolderThatLostItsFilesIsNotEmpty(t *testing.T) {
	disk := vfs.NewMem()
	must(0, openOn(t, disk).Close())
	must(0, disk.RemoveAll("data/db"))
	if _, err := pebble.OpenOn(disk, "data", quiet); err == nil || !strings.Contains(err.Error(), "data") {
		t.Errorf("got %v, want an error that names the folder", err)
	}
}

func TestMemoryMeetsTheContract(t *testing.T) {
	storetest.Run(t, func(*testing.T) func() store.Backend {
		memory := &storetest.Memory{}
		return func() store.Backend { return memory }
	})
}
