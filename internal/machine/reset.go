//go:build linux

// Package machine looks after the machine that proa runs on: what it lacks beforehand, and what is left afterwards.
package machine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/node/network"
	"proa.dev/proa/internal/node/runtime"
	"proa.dev/proa/internal/standalone"
	"proa.dev/proa/internal/store/pebble"
)

// A Reset says what to take off the machine.
type Reset struct {
	DataDir, RunDir string
	KeepData        bool
	// Confirm is shown the paths that would be deleted. If it fails, nothing is touched.
	Confirm func(paths []string) error
}

// Run stops the service and the pods, takes down their volumes and network, and deletes proa's files. Others' files
// in the same folders stay.
func (r Reset) Run(ctx context.Context) error {
	r.DataDir, r.RunDir = realPath(r.DataDir), realPath(r.RunDir)
	nodeDir := standalone.NodeDir(r.DataDir)
	var data, settings []string
	if len(present(r.DataDir, "format", "lock")) == 2 { // others have files named format too
		data = present(r.DataDir, "admin.kubeconfig", "super-admin.kubeconfig", api.Kubeconfig, "pki", "db", pebble.EtcdFile, "lock", "format")
	}
	made, err := standalone.Made(nodeDir)
	if err != nil {
		return err
	}
	isNode := len(present(nodeDir, standalone.LockFile)) > 0
	if isNode {
		if err := r.checkRunDir(); err != nil {
			return err
		}
		data = slices.Insert(data, 0, nodeDir)
	}
	service, installed := serviceOf(r.DataDir)
	if installed {
		settings = []string{service.Settings()}
	} else if data == nil {
		return fmt.Errorf("%s holds nothing of proa's; name the cluster's folder with --data-dir", r.DataDir)
	} else if err := r.holding(isNode, func() error { return nil }); err != nil {
		return err // before the question, which would be in vain
	}
	if !r.KeepData {
		if err := r.Confirm(slices.Concat(data, made, settings)); err != nil {
			return err
		}
	}
	if installed {
		if err := service.remove(ctx); err != nil {
			return err
		}
	}
	return r.holding(isNode, func() (err error) {
		if isNode {
			err = r.takeDownNode(ctx, nodeDir, made)
		}
		if err != nil || r.KeepData {
			return err
		}
		return remove(slices.Concat(made, data, settings))
	})
}

// holding runs work while no proa can use the folders, and fails if one does.
func (r Reset) holding(isNode bool, work func() error) error {
	if lock, err := pebble.Lock(r.DataDir); err == nil {
		defer lock.Close()
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if !isNode {
		return work()
	}
	if err := os.MkdirAll(r.RunDir, 0o711); err != nil { // a reboot empties /run
		return err
	}
	for _, dir := range []string{standalone.NodeDir(r.DataDir), r.RunDir} {
		lock, err := standalone.Claim(dir)
		if err != nil {
			return err
		}
		defer lock.Close()
	}
	return work()
}

func (r Reset) checkRunDir() error {
	if os.Geteuid() != 0 {
		return errors.New("a node's pods and network belong to root; run this again with sudo")
	}
	if entries, _ := os.ReadDir(r.RunDir); len(entries) > 0 && present(r.RunDir, standalone.LockFile) == nil {
		return fmt.Errorf("%s is not the run folder of a node; name that with --run-dir", r.RunDir)
	}
	return nil
}

func (r Reset) takeDownNode(ctx context.Context, nodeDir string, made []string) error {
	config := runtime.Config{Dir: standalone.RuntimeDir(r.DataDir), RunDir: r.RunDir}
	if other := config.ServedDir(); other != "" && realPath(other) != realPath(config.Dir) {
		return fmt.Errorf("the pods in %s belong to %s; give the --data-dir and --run-dir of one node", r.RunDir, other)
	}
	if err := runtime.Shutdown(ctx, config); err != nil {
		return err
	}
	for _, path := range made { // CSI drivers mount there
		if err := unmountBelow(filepath.Split(path)); err != nil {
			return err
		}
	}
	if err := errors.Join(unmountBelow(nodeDir, "pods"), unmountBelow(nodeDir, "memory"), network.Remove()); err != nil {
		return err
	}
	return remove(present(r.RunDir, append(runtime.RunDirEntries(), standalone.LockFile)...))
}

// unmountBelow takes down the mounts of pods' volumes, which outlast proa as their pods do.
func unmountBelow(nodeDir, name string) error {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(filepath.Join(realPath(nodeDir), name)))
	for _, mount := range slices.Backward(mounts) {
		// A volume shares mounts with its source, where unmounting must not reach.
		_ = unix.Mount("", mount.Mountpoint, "", unix.MS_SLAVE|unix.MS_REC, "")
	}
	for _, mount := range slices.Backward(mounts) {
		if failed := unix.Unmount(mount.Mountpoint, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); failed != nil {
			err = errors.Join(err, fmt.Errorf("unmount %s: %w", mount.Mountpoint, failed))
		}
	}
	return err
}

// remove deletes paths, and the folders that this empties. It deletes nothing if a file system is mounted in one of them.
func remove(paths []string) error {
	for _, path := range paths {
		mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(filepath.Join(realPath(filepath.Dir(path)), filepath.Base(path))))
		if err != nil {
			return err
		}
		if len(mounts) > 0 {
			return fmt.Errorf("%s is a mount, and proa deletes nothing across one; unmount it, and run this again", mounts[0].Mountpoint)
		}
	}
	for _, path := range paths {
		if err := os.RemoveAll(path); err != nil {
			return err
		}
		_ = syscall.Rmdir(filepath.Dir(path)) // fails while it holds other files
	}
	return nil
}

func present(dir string, names ...string) (paths []string) {
	for _, name := range names {
		if _, err := os.Lstat(filepath.Join(dir, name)); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}

// realPath returns a path as the mount table writes it, as far as it exists.
func realPath(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}
