// Package controltest tests controllers with data. A case is a txtar file that says what it shows,
// lists a cluster's objects, and holds the actions that they should lead to:
//
//	Scaling down drops the pod that is not ready.
//	-- given --
//	replicaset web   spec.replicas=1
//	pod        web-a owner=web ready
//	pod        web-b owner=web
//	-- want --
//	delete pod/web-b
//
// Objects explains "given". An optional "failure" holds the error that ended the previous plan.
// For a controller that remembers, a section such as "5m ago" holds the cluster that it planned for
// then, or is empty if that was the same as "given".
// Running the test with -update rewrites "want"; read the difference before committing it.
package controltest

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/tools/txtar"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

var update = flag.Bool("update", false, "rewrite the want section of each case")

// Now is the time in every case: noon on a Thursday.
func Now() time.Time { return time.Date(2026, time.January, 1, 12, 0, 0, 0, time.UTC) }

// A Case is one txtar file.
type Case struct{ archive *txtar.Archive }

// File returns a section of the case, or "".
func (c Case) File(name string) string {
	for _, f := range c.archive.Files {
		if f.Name == name {
			return string(f.Data)
		}
	}
	return ""
}

// Run compares what run returns with the "want" of each case that pattern matches.
func Run(t *testing.T, pattern string, run func(*testing.T, Case) string) {
	t.Helper()
	paths, err := filepath.Glob(pattern)
	if err != nil || len(paths) == 0 {
		t.Fatalf("no case matches %s (%v)", pattern, err)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txtar"), func(t *testing.T) {
			archive, err := txtar.ParseFile(path)
			if err != nil {
				t.Fatal(err)
			}
			got := run(t, Case{archive})
			if *update {
				archive.Files = slices.DeleteFunc(archive.Files, func(f txtar.File) bool { return f.Name == "want" })
				archive.Files = append(archive.Files, txtar.File{Name: "want", Data: []byte(got)})
				if err := os.WriteFile(path, txtar.Format(archive), 0o644); err != nil {
					t.Fatal(err)
				}
			} else if diff := cmp.Diff(Case{archive}.File("want"), got); diff != "" {
				t.Errorf("%s: %s(-want +got)\n%s", path, archive.Comment, diff)
			}
		})
	}
}

// Snapshot returns a store that holds the given objects. The test fails if any of them is changed.
func Snapshot(t *testing.T, given string) *store.Snapshot {
	t.Helper()
	objects := map[store.Key]store.Object{}
	for _, obj := range Objects(t, given) {
		objects[catalog().Of(obj).Key(obj.GetNamespace(), obj.GetName())] = obj
	}
	snapshot, err := store.SnapshotOf(registry.Schema(builtIn()), objects)
	if err != nil {
		t.Fatal(err)
	}
	for item := range snapshot.Select(store.Query{}) {
		before := item.Object.DeepCopyObject().(store.Object)
		t.Cleanup(func() {
			if !store.Same(before, item.Object) {
				t.Errorf("%s is shared, and was changed:\n%s", item.Key, cmp.Diff(before, item.Object))
			}
		})
	}
	return snapshot
}

// memory returns what a task remembers of the case's past.
func (c Case) memory(t *testing.T, controller control.Controller, key store.Key) *control.Memory {
	t.Helper()
	memory := new(control.Memory)
	for _, f := range c.archive.Files {
		text, isPast := strings.CutSuffix(f.Name, " ago")
		if !isPast {
			continue
		}
		age, err := time.ParseDuration(text)
		if err != nil {
			t.Fatal(err)
		}
		given := string(f.Data)
		if given == "" {
			given = c.File("given")
		}
		controller.Plan(control.NewView(Snapshot(t, given), catalog(), Now().Add(-age), nil).Remembering(memory), key)
	}
	return memory
}

// Plans returns, as text, what controllers want for all the objects of a case.
func Plans(t *testing.T, c Case, controllers ...control.Controller) string {
	t.Helper()
	snapshot := Snapshot(t, c.File("given"))
	var failure error
	if text := strings.TrimSpace(c.File("failure")); text != "" {
		failure = errors.New(text)
	}
	var out strings.Builder
	for _, controller := range controllers {
		for _, key := range controller.Tasks(snapshot) {
			v := control.NewView(snapshot, catalog(), Now(), failure).Remembering(c.memory(t, controller, key))
			out.WriteString(Format(controller.Plan(v, key)))
			if wake := v.Awaited(); !wake.IsZero() {
				fmt.Fprintf(&out, "wake %s in %v\n", key.Name, wake.Sub(Now()))
			}
		}
	}
	if out.Len() == 0 {
		return "nothing\n"
	}
	return out.String()
}
