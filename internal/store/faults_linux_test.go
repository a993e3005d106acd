package store_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"k8s.io/apimachinery/pkg/util/wait"

	"proa.dev/proa/internal/store"
	"proa.dev/proa/internal/store/pebble"
)

// contents describes all that s holds.
func contents(s *store.Snapshot) string {
	var text strings.Builder
	for item := range s.Select(store.Query{}) {
		fmt.Fprintln(&text, item.Key, item.Revision, item.Object.GetLabels())
	}
	return text.String()
}

// churn creates, replaces or deletes one of a few objects.
func churn(ctx context.Context, s *store.Store, random *rand.Rand) error {
	w := write(object("ns", fmt.Sprint("m", random.IntN(8)), map[string]string{"n": fmt.Sprint(random.Int())}), 0)
	if old := s.Snapshot().Get(w.Key); old != nil {
		if w.Expect = old.Revision; random.IntN(4) == 0 {
			w.Object = nil
		}
	}
	_, err := s.Commit(ctx, w)
	return err
}

// The power fails before each write to the disk, from the making of the folder through three restarts.
func TestPowerLossAtEveryWrite(t *testing.T) {
	type crash struct {
		disk         vfs.FS
		acknowledged int // how many of states
	}
	var mu sync.Mutex
	var crashes []crash
	states, disk, luck := []string{""}, vfs.NewCrashableMem(), rand.New(rand.NewPCG(5, 6))
	watched := errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			mu.Lock()
			defer mu.Unlock()
			crashes = append(crashes, crash{disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50 * luck.IntN(3), RNG: luck}), len(states)})
		}
		return nil
	}))
	random := rand.New(rand.NewPCG(7, 8))
	for range 3 {
		s := openOn(t, watched)
		for range 12 {
			must(0, churn(t.Context(), s, random))
			mu.Lock()
			states = append(states, contents(s.Snapshot()))
			mu.Unlock()
		}
		must(0, s.Close())
	}
	for i, c := range crashes {
		s := openOn(t, c.disk)
		// The write that was under way may have landed too.
		if got := contents(s.Snapshot()); got != states[c.acknowledged-1] && got != states[min(c.acknowledged, len(states)-1)] {
			t.Fatalf("after a crash at write %d of %d, got\n%swant\n%s", i, len(crashes), got, states[c.acknowledged-1])
		}
		must(0, s.Close())
	}
}

func TestAFullDiskRefusesWritesUntilThereIsSpace(t *testing.T) {
	dir := t.TempDir()
	if err := syscall.Mount("small", dir, "tmpfs", 0, "size=64m"); err != nil {
		t.Skip("this needs root, to mount a small file system: ", err)
	}
	defer func() { _ = syscall.Unmount(dir, 0) }()
	s := must(store.Open(must(pebble.Open(filepath.Join(dir, "data"), quiet)), schema))
	defer s.Close()
	create := func(name string) error {
		_, err := s.Commit(t.Context(), write(object("ns", name, nil), 0))
		return err
	}
	must(0, errors.Join(create("kept"), create("spare")))

	hog := filepath.Join(dir, "hog")
	must(0, os.WriteFile(hog, make([]byte, 40<<20), 0o600))
	if err := create("refused"); !errors.Is(err, store.ErrFull) || !strings.Contains(err.Error(), dir) {
		t.Errorf("got %v, want a refusal that names the folder", err)
	}
	spare := s.Snapshot().Get(write(object("ns", "spare", nil), 0).Key)
	must(s.Commit(t.Context(), store.Write{Key: spare.Key, Expect: spare.Revision}))

	must(0, os.Remove(hog))
	must(0, create("later"))
	if got := contents(must(s.Latest(t.Context()))); strings.Count(got, "\n") != 2 || !strings.Contains(got, "kept") || !strings.Contains(got, "later") {
		t.Errorf("got\n%s", got)
	}
}

// fillingDisk has room whenever it is asked, until a write has found out that it has none.
type fillingDisk struct {
	vfs.FS
	full, known atomic.Bool
}

func (d *fillingDisk) GetDiskUsage(string) (vfs.DiskUsage, error) {
	if d.full.Load() && d.known.Load() {
		return vfs.DiskUsage{}, nil
	}
	return vfs.DiskUsage{AvailBytes: 1 << 30}, nil
}

func TestADiskThatFillsDuringAWriteEndsNothing(t *testing.T) {
	disk := &fillingDisk{}
	disk.FS = errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileWrite && disk.full.Load() {
			disk.known.Store(true)
			return syscall.ENOSPC
		}
		return nil
	}))
	s, first := openOn(t, disk), make(chan error)
	disk.full.Store(true)
	go func() {
		_, err := s.Commit(t.Context(), write(object("ns", "caught", nil), 0))
		first <- err
	}()
	must(0, wait.PollUntilContextTimeout(t.Context(), time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
		defer cancel()
		_, err := s.Commit(ctx, store.Write{Key: store.Key{Resource: "configmaps", Name: "probe"}, Keep: true})
		return errors.Is(err, store.ErrFull), nil
	}))
	disk.full.Store(false)
	must(0, <-first)
	must(s.Commit(t.Context(), write(object("ns", "later", nil), 0)))
}

var stall = flag.Duration("stall", 100*time.Millisecond, "how long the disk stalls")

func TestAStalledDiskDelaysOnlyWrites(t *testing.T) {
	var stalling sync.RWMutex
	s := openOn(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData {
			stalling.RLock()
			defer stalling.RUnlock()
		}
		return nil
	})))
	stalling.Lock()
	ctx, cancel := context.WithTimeout(t.Context(), *stall)
	defer cancel()
	if _, err := s.Commit(ctx, write(object("ns", "slow", nil), 0)); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, want the deadline", err)
	}
	if got := contents(must(s.Latest(t.Context()))); got != "" {
		t.Errorf("a write is visible before it is durable:\n%s", got)
	}
	stalling.Unlock()
	must(s.Commit(t.Context(), write(object("ns", "later", nil), 0)))
}

// Each file in turn is overwritten in part, cut short, and lost.
func TestADamagedFileIsNamed(t *testing.T) {
	whole, random := t.TempDir(), rand.New(rand.NewPCG(9, 10))
	var want string
	for range 2 {
		s := must(store.Open(must(pebble.Open(whole, quiet)), schema))
		for range 30 {
			must(0, churn(t.Context(), s, random))
		}
		want = contents(s.Snapshot())
		must(0, s.Close())
	}
	for _, file := range must(fs.Glob(os.DirFS(whole), "db/*")) {
		data := must(os.ReadFile(filepath.Join(whole, file)))
		garbled := func(at int) []byte {
			return append(append(data[:at:at], strings.Repeat("?", min(8, len(data)-at))...), data[min(at+8, len(data)):]...)
		}
		for harm, left := range map[string][]byte{"start": garbled(0), "middle": garbled(len(data) / 2), "end": garbled(max(0, len(data)-8)), "cut": data[:len(data)/2], "lost": nil} {
			dir := t.TempDir()
			must(0, os.CopyFS(dir, os.DirFS(whole)))
			if must(0, os.Remove(filepath.Join(dir, file))); left != nil {
				must(0, os.WriteFile(filepath.Join(dir, file), left, 0o600))
			}
			number, _, _ := strings.Cut(filepath.Base(file), ".")
			if got, err := load(dir); err == nil && got != want {
				t.Errorf("%s, %s: the store opens with\n%s", file, harm, got)
			} else if err != nil && !strings.Contains(err.Error(), dir) || err != nil && harm != "lost" && !strings.Contains(err.Error(), number) {
				t.Errorf("%s, %s: the error does not name it: %v", file, harm, err)
			}
		}
	}
}

func load(dir string) (string, error) {
	backend, err := pebble.Open(dir, quiet)
	if err != nil {
		return "", err
	}
	s, err := store.Open(backend, schema)
	if err != nil {
		return "", err
	}
	return contents(s.Snapshot()), s.Close()
}

var updates = flag.Int("updates", 0, "how many updates TestUpdatesLeaveNothingBehind makes")

func TestUpdatesLeaveNothingBehind(t *testing.T) {
	if *updates == 0 {
		t.Skip("give -updates")
	}
	const writers, each, size = 50, 200, 3000
	dir := t.TempDir()
	s := must(store.Open(must(pebble.Open(dir, quiet)), schema))
	defer s.Close()
	update := func(n int) (heap uint64) {
		var running sync.WaitGroup
		for w := range writers {
			running.Go(func() {
				for i := range n / writers {
					noise := make([]byte, size/2) // in hexadecimal, it compresses far less than real objects do
					_, _ = rand.NewChaCha8([32]byte{byte(w), byte(i), byte(i >> 8)}).Read(noise)
					next := write(object("ns", fmt.Sprint(w, "-", i%each), nil), 0)
					next.Object.SetAnnotations(map[string]string{"noise": fmt.Sprintf("%x", noise)})
					if old := s.Snapshot().Get(next.Key); old != nil {
						next.Expect = old.Revision
					}
					must(s.Commit(t.Context(), next))
				}
			})
		}
		running.Wait()
		var memory runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&memory)
		return memory.HeapAlloc
	}
	early, late := update(*updates/10), update(*updates*9/10)
	var used int64
	for _, file := range must(filepath.Glob(filepath.Join(dir, "db", "*"))) {
		if info, err := os.Stat(file); err == nil {
			used += info.Size()
		}
	}
	const live = writers * each * size
	t.Logf("%d MB live, %d MB on disk; the heap went from %d to %d MB", live>>20, used>>20, early>>20, late>>20)
	if used > 3*live || late > early*5/4 {
		t.Error("that is too much")
	}
}
