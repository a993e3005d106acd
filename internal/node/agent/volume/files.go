//go:build linux

package volume

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// dataLink points at the current version of a volume's files. Reloaders watch for this name.
const dataLink = "..data"

type file struct {
	data []byte
	mode fs.FileMode
	user int
}

// files is the content of a volume, by path.
type files map[string]file

func (f files) equal(other files) bool {
	return maps.EqualFunc(f, other, func(a, b file) bool {
		return a.mode == b.mode && a.user == b.user && bytes.Equal(a.data, b.data)
	})
}

// swapInto replaces the content of dir in one step, so that a reader never sees a mix of two versions:
//
//	key -> ..data/key
//	..data -> ..2006_01_02_15_04_05.000000000
func (f files) swapInto(dir string, group *int64) error {
	version := time.Now().UTC().Format("..2006_01_02_15_04_05.000000000")
	visible := map[string]bool{}
	for path := range f {
		if !filepath.IsLocal(path) || strings.HasPrefix(filepath.Clean(path), "..") {
			return fmt.Errorf("invalid path %q: it must be relative, and not start with '..'", path)
		}
		top, _, _ := strings.Cut(filepath.Clean(path), "/")
		visible[top] = true
	}
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	w := writer{root: root, group: group}
	if err := w.write(version, f); err != nil {
		return errors.Join(err, root.RemoveAll(version))
	}
	if err := w.link(version, visible); err != nil {
		return err
	}
	return w.prune(version, visible)
}

type writer struct {
	root  *os.Root
	group *int64 // may read every file
}

func (w writer) write(version string, f files) error {
	if err := errors.Join(w.own(".", 0, fs.ModeDir|fs.ModeSticky|0o777), w.mkdirAll(version)); err != nil {
		return err
	}
	for path, file := range f {
		path = filepath.Join(version, path)
		if err := w.mkdirAll(filepath.Dir(path)); err != nil {
			return err
		}
		if err := errors.Join(w.root.WriteFile(path, file.data, 0o600), w.own(path, file.user, file.mode)); err != nil {
			return err
		}
	}
	return nil
}

func (w writer) mkdirAll(path string) error {
	if _, err := w.root.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := w.mkdirAll(filepath.Dir(path)); err != nil {
		return err
	}
	return errors.Join(w.root.Mkdir(path, 0o700), w.own(path, 0, fs.ModeDir|0o755))
}

func (w writer) own(path string, user int, mode fs.FileMode) error {
	group := 0
	if w.group != nil {
		group, mode = int(*w.group), mode|0o440
		if mode.IsDir() {
			mode |= fs.ModeSetgid
		}
	}
	return errors.Join(w.root.Lchown(path, user, group), w.root.Chmod(path, mode))
}

func (w writer) link(version string, visible map[string]bool) error {
	draft := version + ".link"
	if err := errors.Join(w.root.Symlink(version, draft), w.root.Rename(draft, dataLink)); err != nil {
		return err
	}
	for name := range visible {
		if err := w.root.Symlink(filepath.Join(dataLink, name), name); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// prune removes old versions and the links to files that are gone. Anything else is where a container has mounted
// another volume inside this one.
func (w writer) prune(version string, visible map[string]bool) error {
	entries, err := fs.ReadDir(w.root.FS(), ".")
	for _, entry := range entries {
		name := entry.Name()
		ours := strings.HasPrefix(name, "..") || entry.Type() == fs.ModeSymlink
		if ours && name != version && name != dataLink && !visible[name] {
			err = errors.Join(err, w.root.RemoveAll(name))
		}
	}
	return err
}
