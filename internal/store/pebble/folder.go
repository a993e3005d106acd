package pebble

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Format is the version of the folder's layout and of its values. The file "format" holds it, outside
// the database, so that a newer folder is refused before anything in it is touched.
const Format = 1

// ErrInUse says that a folder is locked. Its text is followed by the folder's name.
var ErrInUse = errors.New("another proa server is using")

// claimFolder locks dir for this process, and reports whether it holds no store yet.
func claimFolder(files vfs.FS, dir string) (lock io.Closer, isNew bool, err error) {
	if err := files.MkdirAll(dir, 0o700); err != nil {
		return nil, false, fmt.Errorf("make the data folder: %w; pick one that you can write to with --data-dir", err)
	}
	lock, err = files.Lock(files.PathJoin(dir, "lock"))
	if _, unopened := errors.AsType[*fs.PathError](err); unopened {
		return nil, false, fmt.Errorf("lock the data folder: %w; pick one that you can write to with --data-dir", err)
	} else if err != nil {
		return nil, false, fmt.Errorf("%w %s; stop it, or pick another folder with --data-dir", ErrInUse, dir)
	}
	err = checkFormat(files, dir)
	if isNew = errors.Is(err, fs.ErrNotExist); err != nil && !isNew {
		return nil, false, errors.Join(err, lock.Close())
	}
	return lock, isNew, nil
}

func checkFormat(files vfs.FS, dir string) error {
	path := files.PathJoin(dir, "format")
	f, err := files.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, 64))
	if err != nil {
		return err
	}
	switch format, err := strconv.Atoi(strings.TrimSpace(string(text))); {
	case err != nil || format < 1:
		return fmt.Errorf("%s is damaged: it holds %q, not a format version", path, text)
	case format > Format:
		return fmt.Errorf("%s is in format %d, and this proa reads up to %d; run a newer proa", dir, format, Format)
	}
	return nil
}

// writeFormat marks dir as holding a store. It syncs dir and its parent, so that a power cut can't
// lose the folder that acknowledged writes are in.
func writeFormat(files vfs.FS, dir string) error {
	return writeDurably(files, dir, "format", strconv.Itoa(Format))
}

func writeDurably(files vfs.FS, dir, name, line string) error {
	draft := files.PathJoin(dir, name+".new")
	f, err := files.Create(draft, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(f, line)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := files.Rename(draft, files.PathJoin(dir, name)); err != nil {
		return err
	}
	return errors.Join(syncDir(files, dir), syncDir(files, files.PathDir(dir)))
}

func syncDir(files vfs.FS, dir string) error {
	f, err := files.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// orderedFS syncs a folder before Pebble makes a marker in it. A marker names the manifest that was
// just made, and a file system may otherwise keep the marker through a power cut, and lose the manifest.
type orderedFS struct{ vfs.FS }

func (o orderedFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if strings.HasPrefix(o.PathBase(name), "marker.manifest.") {
		if err := syncDir(o.FS, o.PathDir(name)); err != nil {
			return nil, err
		}
	}
	return o.FS.Create(name, category)
}
