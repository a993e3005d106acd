// Package kindtest runs scripts that send objects through a real registry, so that a test of a
// kind's rule takes one line.
//
// A script is a txtar archive. Each of its files holds an object in YAML, a line "---", and steps.
// The files of a script share a store, and run in order. The namespace is "default".
//
//	-- a lease --
//	apiVersion: coordination.k8s.io/v1
//	kind: Lease
//	metadata: {name: lock}
//	---
//	create spec.leaseTransitions = -1  => refused spec.leaseTransitions
//	create!                            => ok
//	update spec.holderIdentity = me    => spec.holderIdentity = me; row lock | me | *
//
// A step is a verb, edits, "=>" and outcomes. Edits and outcomes are separated by "; ".
//
// The verb is create, which edits the file's object; or update, get, delete or the name of a
// subresource, which edit the stored one. A write is a dry run unless its verb ends in "!".
//
// An edit is PATH = YAML, where null removes. A path looks like spec.ports[0].name or
// metadata.labels[example.com/a]. The index after the last appends. The outcomes are:
//
//	ok                  the write is accepted
//	PATH = YAML         so is the write, and its result has this value; null if it has none
//	warns TEXT          so is the write, with a warning that contains TEXT
//	quiet               so is the write, with no warning
//	row CELL | CELL…    so is the write, and kubectl get -o wide shows this; * is any cell
//	selected SELECTOR   the field selector finds the stored object; unselected is the opposite
//	refused FIELD       the write is invalid, and FIELD is among those at fault
//	fails CODE          the write ends in this HTTP status
package kindtest

import (
	"log/slog"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/tools/txtar"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
	"proa.dev/proa/internal/store/pebble"
)

// Run runs the scripts whose paths match pattern, each against an empty store of these resources.
func Run(t *testing.T, resources []*registry.Resource, pattern string) {
	t.Helper()
	paths, err := filepath.Glob(pattern)
	if err != nil || len(paths) == 0 {
		t.Fatalf("no script matches %s: %v", pattern, err)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txtar"), func(t *testing.T) {
			script, err := txtar.ParseFile(path)
			if err != nil {
				t.Fatal(err)
			}
			r := NewRegistry(t, resources)
			for _, file := range script.Files {
				t.Run(file.Name, func(t *testing.T) { runFile(t, r, string(file.Data)) })
			}
		})
	}
}

// NewRegistry returns a registry of these resources, with no admission, on a store in memory that
// closes with the test.
func NewRegistry(t testing.TB, resources []*registry.Resource) *registry.Registry {
	t.Helper()
	backend, err := pebble.OpenOn(vfs.NewMem(), "data", slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	s, err := store.Open(backend, registry.Schema(resources))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return registry.New(s, resources)
}

func runFile(t *testing.T, r *registry.Registry, text string) {
	manifest, steps, found := strings.Cut(text, "\n---\n")
	if !found {
		t.Fatal(`want an object, a line "---", and steps`)
	}
	s, err := newSubject(r, manifest)
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(steps) {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		if err := s.step(t.Context(), line); err != nil {
			t.Errorf("%s\n%v", line, err)
		}
	}
}
