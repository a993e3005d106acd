//go:build linux

// Package mounts makes the mounts that pods and containers are built from, and takes them down again.
package mounts

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// A Dir is a folder that holds mount points and nothing else. Keeping them apart from files means that clean-up
// never has to delete recursively near a mount, where one mistake would empty a volume.
type Dir string

// Path is where the named mount is.
func (d Dir) Path(name string) string { return filepath.Join(string(d), name) }

func (d Dir) point(name string, folder bool) (string, error) {
	if folder {
		return d.Path(name), os.Mkdir(d.Path(name), 0o755)
	}
	return d.Path(name), os.WriteFile(d.Path(name), nil, 0o600)
}

// Unmount takes down one mount and removes its mount point.
func (d Dir) Unmount(name string) error {
	for unix.Unmount(d.Path(name), unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) == nil {
		continue // mounts may be stacked
	}
	return os.Remove(d.Path(name)) // fails if anything is still mounted
}

// Remove takes down every mount and removes the folder, if there is one.
func (d Dir) Remove() error {
	entries, err := os.ReadDir(string(d))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		err = errors.Join(err, d.Unmount(entry.Name()))
	}
	return errors.Join(err, os.Remove(string(d)))
}

// Pin keeps a namespace, given as a path in /proc, alive with no process in it.
func (d Dir) Pin(name, namespace string) error {
	target, err := d.point(name, false)
	if err != nil {
		return err
	}
	return mount(namespace, target, "", unix.MS_BIND, "")
}

// Pinned reports whether a namespace is pinned under name. None outlasts a reboot.
func (d Dir) Pinned(name string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(d.Path(name), &stat) == nil && stat.Type == unix.NSFS_MAGIC
}

// SharedMemory mounts a file system fit for /dev/shm, of the size that images have come to expect.
func (d Dir) SharedMemory(name string) error {
	target, err := d.point(name, true)
	if err != nil {
		return err
	}
	return mount("shm", target, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=1777,size=65536k")
}

// Bind mounts source, and the mounts below it, under name. If users is the path of a user namespace, files appear
// there with the owners that they have on disk.
func (d Dir) Bind(name, source, users string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	target, err := d.point(name, info.IsDir())
	if err != nil {
		return err
	}
	tree, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return fmt.Errorf("bind %s: %w", source, err)
	}
	defer unix.Close(tree)
	attr := unix.MountAttr{Propagation: unix.MS_SLAVE} // so that unmounting the copy leaves the original
	if users != "" {
		ns, err := os.Open(users)
		if err != nil {
			return err
		}
		defer ns.Close()
		attr.Attr_set, attr.Userns_fd = unix.MOUNT_ATTR_IDMAP, uint64(ns.Fd())
	}
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attr); err != nil {
		return fmt.Errorf("map the owners of %s: %w; user namespaces need Linux 6.3 and a file system with ID-mapped mounts", source, err)
	}
	return os.NewSyscallError("move_mount", unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH))
}

// An Overlay is a stack of image layers.
type Overlay struct {
	LayersDir   string
	Layers      []string // lowest first
	Upper, Work string   // where changes go; empty for a read-only stack
}

// Overlay mounts a stack of layers under name.
func (d Dir) Overlay(name string, o Overlay) error {
	target, err := d.point(name, true)
	if err != nil {
		return err
	}
	escape := strings.NewReplacer(`\`, `\\`, ",", `\,`, ":", `\:`).Replace
	var lower []string
	for _, layer := range slices.Backward(o.Layers) {
		if !slices.Contains(lower, layer) { // overlayfs refuses repeats, and the upper copy hides the lower anyway
			lower = append(lower, layer)
		}
	}
	if len(lower) == 0 || len(lower) == 1 && o.Upper == "" {
		lower = append(lower, escape(target)) // it wants two folders at least, and this one is empty
	}
	options := "index=off,lowerdir=" + strings.Join(lower, ":")
	if o.Upper != "" {
		options += ",upperdir=" + escape(o.Upper) + ",workdir=" + escape(o.Work)
	}
	return OnThread(func() error {
		// Layers are named from their own folder, because the options must fit in a page.
		if err := errors.Join(unix.Unshare(unix.CLONE_FS), unix.Chdir(o.LayersDir)); err != nil {
			return err
		}
		// No container resumes after a crash, so nothing can read what it had flushed. Without volatile (Linux 5.10),
		// each unmount flushes the whole disk.
		if o.Upper != "" && mount("overlay", target, "overlay", 0, options+",volatile") == nil {
			return nil
		}
		if err := mount("overlay", target, "overlay", 0, options); err != nil {
			return fmt.Errorf("%w; the data folder must be on a file system that overlayfs can stack, such as ext4 or XFS", err)
		}
		return nil
	})
}

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}
