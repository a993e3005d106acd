//go:build linux

package volume

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Source returns what the runtime is to mount for a volume, or for its subPath, and whether it must be read-only.
// The slot tells this mount from the pod's others.
func (s *Set) Source(name, subPath, slot string) (path string, readOnly bool, err error) {
	from := s.source(name)
	if from.path == "" || from.block {
		return "", false, fmt.Errorf("volume %q is not set up as a folder", name)
	}
	if subPath == "" {
		return from.path, from.readOnly, nil
	}
	// A volume's name has no dot, so this is no volume's folder.
	path = filepath.Join(s.dir, ".subpaths", slot)
	if err := pin(from.path, filepath.Clean(subPath), path); err != nil {
		return "", false, fmt.Errorf("failed to prepare subPath for volumeMount %q: %w", name, err)
	}
	return path, from.readOnly, nil
}

// pin bind-mounts subPath on target. The pod can write to the volume, and so could swap a link to the node's files
// into any path that we hand to the runtime. An open file can't be swapped, and target is beyond the pod's reach.
func pin(volume, subPath, target string) error {
	f, err := openBeneath(volume, subPath)
	if errors.Is(err, fs.ErrNotExist) {
		if err = makeDirs(volume, subPath); err == nil {
			f, err = openBeneath(volume, subPath)
		}
	}
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err = errors.Join(err, RemoveTree(target), os.MkdirAll(filepath.Dir(target), 0o750)); err != nil {
		return err
	}
	if info.IsDir() {
		err = os.Mkdir(target, 0o750)
	} else {
		err = os.WriteFile(target, nil, 0o640)
	}
	if err != nil {
		return err
	}
	// Not recursive: unmounting a copy of one of the node's own mounts could take the original with it.
	return unix.Mount(pathOf(f), target, "", unix.MS_BIND, "")
}

// makeDirs creates path within the volume, as open to the pod as the volume itself is.
func makeDirs(volume, path string) error {
	root, err := os.OpenRoot(volume)
	if err != nil {
		return err
	}
	defer root.Close()
	top, err := root.Stat(".")
	if err != nil {
		return err
	}
	var create func(string) error
	create = func(path string) error {
		if _, err := root.Stat(path); path == "." || !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := create(filepath.Dir(path)); err != nil {
			return err
		}
		if err := root.Mkdir(path, top.Mode().Perm()); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		return root.Chmod(path, top.Mode())
	}
	return create(path)
}

// openBeneath returns a handle on path, following links only as long as they stay inside dir.
func openBeneath(dir, path string) (*os.File, error) {
	root, err := os.OpenFile(dir, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_MAGICLINKS}
	fd, err := unix.Openat2(int(root.Fd()), path, how)
	if errors.Is(err, unix.EXDEV) {
		return nil, errors.New("the path leads outside its volume")
	} else if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}

// pathOf names an open file in a way that no rename affects.
func pathOf(f *os.File) string { return fmt.Sprintf("/proc/self/fd/%d", f.Fd()) }

// VolumeFile reads a small file that a container has written to a volume.
func (s *Set) VolumeFile(name, path string) ([]byte, error) {
	const limit = 64 << 10
	handle, err := openBeneath(s.source(name).path, path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, apierrors.NewNotFound(corev1.Resource("file"), path)
	} else if err != nil {
		return nil, fmt.Errorf("open %q in volume %q: %w", path, name, err)
	}
	defer handle.Close()
	// A device or a pipe is never opened for reading, since that alone can block or have effects.
	if info, err := handle.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > limit {
		return nil, fmt.Errorf("%q in volume %q is not a plain file of at most %d bytes", path, name, limit)
	}
	f, err := os.Open(pathOf(handle))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, limit))
}
