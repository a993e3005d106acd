//go:build linux

// Package image keeps container images as unpacked layers, ready for overlayfs to stack.
//
// A store is a folder that several processes may use at once:
//
//	index.json  the images and their names, replaced atomically
//	layers/     one folder a layer, complete and on disk before the index names it
//	holds/      one file a container, listing the layers that it has mounted
//	tmp/        layers being unpacked or deleted
//
// Compressed blobs are not kept: a node never pushes, so they would only double the disk used.
package image

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// ErrNotFound means that no image in the store has the given name or ID.
var ErrNotFound = errors.New("image not found")

// An Image is an entry of the index. Those that a Store returns are shared, and must not be changed.
type Image struct {
	ID       string   // the digest of its configuration
	Tags     []string // each belongs to one image at a time
	Digests  []string // repository@digest, for each manifest that it came by
	Layers   []string // folders in LayersDir, lowest first
	Size     int64    // bytes, unpacked
	Imported bool     // it came from an archive, so there may be nowhere to pull it from again
	Defaults Defaults
}

// Defaults is how an image asks to be run.
type Defaults struct {
	Entrypoint, Cmd, Env         []string
	Volumes                      []string // folders that it expects to write to
	User, WorkingDir, StopSignal string
}

// Pinned reports whether collection must spare the image. An import stops being pinned when a newer one takes its tags.
func (i Image) Pinned() bool { return i.Imported && len(i.Tags) > 0 }

// A Store is a folder of images.
type Store struct {
	dir     string
	unpacks keyedMutex // by image ID, so that a burst of pods downloads their image once
	sweeps  sync.Mutex // so that the last of several releases gets its sweep

	mu       sync.Mutex
	cached   []Image
	cachedAt fs.FileInfo // of the index that cached was read from
}

// Open returns the store in dir, making it if need be.
func Open(dir string) (*Store, error) {
	// Only root may enter: layers hold set-user-ID programs.
	for _, sub := range []string{"layers", "holds", "tmp"} {
		if err := os.MkdirAll(filepath.Join(dir, sub), 0o700); err != nil {
			return nil, fmt.Errorf("open the image store: %w", err)
		}
	}
	return &Store{dir: dir}, nil
}

func (s *Store) path(elem ...string) string { return filepath.Join(s.dir, filepath.Join(elem...)) }

// LayersDir is the folder that holds every layer.
func (s *Store) LayersDir() string { return s.path("layers") }

// List returns every image.
func (s *Store) List() ([]Image, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	info, err := os.Stat(s.path("index.json"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if old := s.cachedAt; old != nil && os.SameFile(old, info) && old.ModTime().Equal(info.ModTime()) && old.Size() == info.Size() {
		return s.cached, nil
	}
	images, err := s.readIndex()
	if err != nil {
		return nil, err
	}
	s.cached, s.cachedAt = images, info
	return images, nil
}

// Find returns the image with the given ID, tag or digest.
func (s *Store) Find(nameOrID string) (Image, error) {
	images, err := s.List()
	if err != nil {
		return Image{}, err
	}
	if i := find(images, nameOrID); i >= 0 {
		return images[i], nil
	}
	return Image{}, fmt.Errorf("%w: %s", ErrNotFound, nameOrID)
}

func find(images []Image, nameOrID string) int {
	id := "sha256:" + strings.TrimPrefix(nameOrID, "sha256:")
	full := nameOrID
	if ref, err := parseReference(nameOrID); err == nil {
		full = ref.String()
	}
	return slices.IndexFunc(images, func(i Image) bool {
		return i.ID == id || slices.Contains(i.Tags, full) || slices.Contains(i.Digests, full)
	})
}

// Remove forgets an image and all its names. Its layers go once no container holds them.
func (s *Store) Remove(nameOrID string) error {
	err := s.update(func(images []Image) ([]Image, error) {
		i := find(images, nameOrID)
		if i < 0 {
			return nil, fmt.Errorf("%w: %s", ErrNotFound, nameOrID)
		}
		return slices.Delete(images, i, i+1), nil
	})
	if err != nil {
		return err
	}
	return s.Sweep()
}

func (s *Store) readIndex() ([]Image, error) {
	data, err := os.ReadFile(s.path("index.json"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var images []Image
	if err := json.Unmarshal(data, &images); err != nil {
		return nil, fmt.Errorf("read %s: %w; delete it, then pull or import the images again", s.path("index.json"), err)
	}
	return images, nil
}

// update replaces the index, durably, with what change makes of a private copy.
func (s *Store) update(change func([]Image) ([]Image, error)) error {
	lock, err := s.lock("index.lock", unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer lock.release()
	images, err := s.readIndex()
	if err != nil {
		return err
	}
	before, _ := json.Marshal(images) // strings and numbers always encode
	if images, err = change(images); err != nil {
		return err
	}
	after, _ := json.Marshal(images)
	if slices.Equal(before, after) {
		return nil
	}
	next := s.path("index.next")
	if err := os.WriteFile(next, after, 0o600); err != nil {
		return err
	}
	if err := withFile(next, (*os.File).Sync); err != nil {
		return err
	}
	if err := os.Rename(next, s.path("index.json")); err != nil {
		return err
	}
	return withFile(s.dir, (*os.File).Sync)
}

// lock takes a lock that other processes respect.
func (s *Store) lock(name string, how int) (fileLock, error) {
	f, err := os.OpenFile(s.path(name), os.O_CREATE|os.O_RDONLY, 0o600)
	if err != nil {
		return fileLock{}, err
	}
	if err := unix.Flock(int(f.Fd()), how); err != nil {
		f.Close()
		return fileLock{}, fmt.Errorf("lock %s: %w", f.Name(), err)
	}
	return fileLock{f}, nil
}

type fileLock struct{ file *os.File }

// release unlocks before it closes: a child between fork and exec would keep a closed file locked.
func (l fileLock) release() {
	_ = unix.Flock(int(l.file.Fd()), unix.LOCK_UN)
	l.file.Close()
}

func withFile(path string, do func(*os.File) error) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return do(f)
}
