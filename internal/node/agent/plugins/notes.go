package plugins

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
)

// A Note is something that the node has asked of a plugin. No plugin can be asked what it holds, so a note is on disk
// before the request is sent, and stays until the request has been undone.
type Note interface{ Key() string }

// Notes are kept one to a file, and in memory.
type Notes[T Note] struct {
	dir string
	mu  sync.Mutex
	all map[string]T
}

// OpenNotes reads what an earlier agent left in dir.
func OpenNotes[T Note](dir string) (*Notes[T], error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	n := &Notes[T]{dir: dir, all: map[string]T{}}
	names, err := fs.Glob(os.DirFS(dir), "*.json")
	for _, name := range names {
		var note T
		data, err := os.ReadFile(filepath.Join(dir, name))
		if err == nil {
			err = json.Unmarshal(data, &note)
		}
		if err != nil {
			return nil, fmt.Errorf("read %s in %s: %w", name, dir, err)
		}
		n.all[note.Key()] = note
	}
	return n, err
}

// Where returns the notes that match.
func (n *Notes[T]) Where(match func(T) bool) []T {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(n.all)), func(note T) bool { return !match(note) })
}

// Put returns once a note is durable. Calls for one key must not overlap.
func (n *Notes[T]) Put(note T) error {
	data, err := json.Marshal(note)
	if err != nil {
		return err
	}
	file := n.file(note)
	draft := file + ".new"
	if err := errors.Join(os.WriteFile(draft, data, 0o600), flush(draft)); err != nil {
		return err
	}
	if err := errors.Join(os.Rename(draft, file), flush(n.dir)); err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.all[note.Key()] = note
	return nil
}

// Delete forgets a note.
func (n *Notes[T]) Delete(note T) error {
	if err := os.Remove(n.file(note)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.all, note.Key())
	return nil
}

func (n *Notes[T]) file(note T) string {
	return filepath.Join(n.dir, fmt.Sprintf("%x.json", sha256.Sum256([]byte(note.Key()))))
}

func flush(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
