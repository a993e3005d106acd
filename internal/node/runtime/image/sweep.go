//go:build linux

package image

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// layersLock is shared by all who count on a layer that neither the index nor a hold names yet.
	layersLock = "layers.lock"
	// sweepOwed is a file that exists while some layer may be waiting for a sweep.
	sweepOwed = "sweep-owed"
)

// Hold finds an image and keeps its layers, even if the image is removed, until owner is released.
func (s *Store) Hold(owner, nameOrID string) (Image, error) {
	lock, err := s.lock(layersLock, unix.LOCK_SH)
	if err != nil {
		return Image{}, err
	}
	defer lock.release()
	img, err := s.Find(nameOrID)
	if err != nil {
		return Image{}, err
	}
	f, err := os.OpenFile(s.path("holds", owner), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return Image{}, err
	}
	_, err = f.WriteString(strings.Join(img.Layers, "\n") + "\n")
	return img, errors.Join(err, f.Close())
}

// Release ends all of owner's holds.
func (s *Store) Release(owner string) error {
	if err := os.Remove(s.path("holds", owner)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return s.sweepIfOwed()
}

// ReleaseUnless ends the holds of owners that are not known: a power cut may keep a hold and lose its container.
func (s *Store) ReleaseUnless(known func(owner string) bool) error {
	holds, err := os.ReadDir(s.path("holds"))
	for _, hold := range holds {
		if !known(hold.Name()) {
			err = errors.Join(err, s.Release(hold.Name()))
		}
	}
	return err
}

// Sweep deletes the layers that nothing needs, and what killed pulls left behind.
// It never waits for a pull: it leaves the job to whoever finishes next.
func (s *Store) Sweep() error {
	if err := s.oweSweep(); err != nil {
		return err
	}
	return s.sweepIfOwed()
}

func (s *Store) oweSweep() error { return os.WriteFile(s.path(sweepOwed), nil, 0o600) }

// sweepIfOwed deletes outside the locks, because deleting is slow and containers wait for them.
func (s *Store) sweepIfOwed() error {
	trash, err := s.findTrash()
	for _, entry := range trash {
		err = errors.Join(err, os.RemoveAll(s.path("tmp", entry.Name())))
	}
	return err
}

func (s *Store) findTrash() ([]fs.DirEntry, error) {
	s.sweeps.Lock()
	defer s.sweeps.Unlock()
	if !exists(s.path(sweepOwed)) {
		return nil, nil
	}
	lock, err := s.lock(layersLock, unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer lock.release()
	if err := s.discardUnneeded(); err != nil {
		return nil, err
	}
	return os.ReadDir(s.path("tmp"))
}

// discardUnneeded moves layers to tmp, so that a half-deleted layer is never taken for a whole one.
func (s *Store) discardUnneeded() error {
	if err := os.RemoveAll(s.path(sweepOwed)); err != nil {
		return err
	}
	listed, held, err := s.neededLayers()
	if err != nil {
		return err
	}
	layers, err := os.ReadDir(s.LayersDir())
	if err != nil {
		return err
	}
	trash, err := os.MkdirTemp(s.path("tmp"), "trash")
	if err != nil {
		return err
	}
	for _, layer := range layers {
		switch name := layer.Name(); {
		case listed[name]:
		case held[name]:
			err = errors.Join(err, s.oweSweep())
		default:
			err = errors.Join(err, os.Rename(s.path("layers", name), filepath.Join(trash, name)))
		}
	}
	return errors.Join(err, withFile(s.LayersDir(), (*os.File).Sync)) // the move must reach the disk before the deletions
}

func (s *Store) neededLayers() (listed, held map[string]bool, err error) {
	listed, held = map[string]bool{}, map[string]bool{}
	images, err := s.readIndex()
	if err != nil {
		return nil, nil, err
	}
	for _, img := range images {
		for _, layer := range img.Layers {
			listed[layer] = true
		}
	}
	holds, err := os.ReadDir(s.path("holds"))
	if err != nil {
		return nil, nil, err
	}
	for _, hold := range holds {
		data, err := os.ReadFile(s.path("holds", hold.Name()))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, nil, err
		}
		for layer := range strings.FieldsSeq(string(data)) {
			held[layer] = true
		}
	}
	return listed, held, nil
}
