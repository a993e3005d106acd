package pki

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sync/errgroup"
)

// writeFolder makes dir, for its owner alone, with all of files in it or, after a crash, not at all. If another
// process gets there first, its folder stands.
func writeFolder(dir string, files map[string][]byte) error {
	parent := filepath.Dir(dir)
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return err
	}
	draft, err := os.MkdirTemp(parent, "."+filepath.Base(dir)+"-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(draft) }()
	var writes errgroup.Group // together, so that they share the file system's commit
	for name, data := range files {
		writes.Go(func() error {
			file, err := os.OpenFile(filepath.Join(draft, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
			if err != nil {
				return err
			}
			return fill(file, data)
		})
	}
	if err := errors.Join(writes.Wait(), SyncFolder(draft)); err != nil {
		return err
	}
	// The system call replaces an empty folder, which os.Rename refuses to.
	if err := syscall.Rename(draft, dir); err != nil && !errors.Is(err, fs.ErrExist) {
		return &os.LinkError{Op: "rename", Old: draft, New: dir, Err: err}
	}
	return SyncFolder(parent)
}

// WriteFile replaces path with data, for its owner alone. A reader sees the old content or the new.
func WriteFile(path string, data []byte) error {
	draft, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+"-")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(draft.Name()) }()
	if err := fill(draft, data); err != nil {
		return err
	}
	return os.Rename(draft.Name(), path)
}

func fill(file *os.File, data []byte) error {
	_, err := file.Write(data)
	return errors.Join(err, file.Sync(), file.Close())
}

// SyncFolder makes the names in dir durable.
func SyncFolder(dir string) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
