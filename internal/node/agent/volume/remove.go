//go:build linux

package volume

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// RemoveTree deletes path and all below it. It detaches any mount that it meets and never enters one, so the data of
// a claim or of the node is safe whatever was left mounted.
func RemoveTree(path string) error {
	parent, err := os.OpenFile(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return ignoreMissing(err)
	}
	defer parent.Close()
	if err := removeAt(parent, filepath.Base(path)); err != nil {
		return fmt.Errorf("remove %s: %w", path, err)
	}
	return nil
}

func removeAt(parent *os.File, name string) error {
	for {
		err := unix.Unlinkat(int(parent.Fd()), name, 0)
		if errors.Is(err, unix.EISDIR) {
			err = removeDirAt(parent, name)
		}
		if !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.EXDEV) {
			return ignoreMissing(err)
		}
		if err := unix.Unmount(pathOf(parent)+"/"+name, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); err != nil {
			return fmt.Errorf("unmount %s: %w", name, err)
		}
	}
}

func removeDirAt(parent *os.File, name string) error {
	fd, err := unix.Openat2(int(parent.Fd()), name, &unix.OpenHow{
		Flags: unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_XDEV | unix.RESOLVE_NO_SYMLINKS,
	})
	if err != nil {
		return err
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	if err != nil {
		return err
	}
	for _, child := range names {
		if err := removeAt(dir, child); err != nil {
			return err
		}
	}
	return unix.Unlinkat(int(parent.Fd()), name, unix.AT_REMOVEDIR)
}
