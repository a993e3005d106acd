//go:build linux

package confine

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const dataOnly = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

type mount struct {
	target, kind string
	flags        uintptr
	options      string
}

// mountSystem replaces the mounts that describe the machine with ones that describe this host.
func mountSystem() error {
	cgroups, err := cgroupMounts()
	if err != nil {
		return err
	}
	// Private first, so that nothing from here on reaches the machine.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("detach from the machine's mounts: %w", err)
	}
	// Runtimes read the mount table, where the machine's cgroups would still show if they were only covered.
	if err := unix.Unmount("/sys", unix.MNT_DETACH); err != nil {
		return fmt.Errorf("unmount the machine's /sys: %w", err)
	}
	system := []mount{
		{"/proc", "proc", dataOnly, ""},
		{"/run", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, "mode=755"},
		{"/sys", "sysfs", dataOnly | unix.MS_RDONLY, ""},
	}
	for _, m := range append(system, cgroups...) {
		if err := os.MkdirAll(m.target, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.kind, m.target, m.kind, m.flags, m.options); err != nil {
			return fmt.Errorf("mount %s on %s: %w", m.kind, m.target, err)
		}
	}
	// Shared within the host, as under systemd: volumes with mount propagation rely on it.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""); err != nil {
		return fmt.Errorf("share mounts within the host: %w", err)
	}
	if unified() {
		return delegate()
	}
	return linkControllers(cgroups)
}

// cgroupMounts lists what to mount for a cgroup tree like the machine's. A v2 mount beside v1 ones is left out: it
// holds no controller that pods need, and crun refuses the mix.
func cgroupMounts() ([]mount, error) {
	if unified() {
		return []mount{{cgroupRoot, "cgroup2", dataOnly, ""}}, nil
	}
	found, err := hierarchies()
	if err != nil {
		return nil, err
	}
	mounts := []mount{{cgroupRoot, "tmpfs", dataOnly, "mode=755"}}
	for _, h := range found {
		mounts = append(mounts, mount{h.mountpoint, "cgroup", dataOnly, h.controllers})
	}
	return mounts, nil
}

// linkControllers gives controllers that share a v1 hierarchy, such as "cpu,cpuacct", their usual own names.
func linkControllers(mounts []mount) error {
	for _, m := range mounts {
		dir, shared := filepath.Split(m.target)
		if !strings.Contains(shared, ",") {
			continue
		}
		for controller := range strings.SplitSeq(shared, ",") {
			if err := os.Symlink(shared, filepath.Join(dir, controller)); err != nil {
				return err
			}
		}
	}
	return nil
}

// delegate lets the host use its v2 controllers. A cgroup can't both hold processes and hand controllers down, and
// the host's root is an ordinary cgroup to the kernel, so process 1 moves into a leaf.
func delegate() error {
	leaf := Cgroup{filepath.Join(cgroupRoot, "init")}
	if err := os.Mkdir(leaf[0], 0o755); err != nil {
		return err
	}
	if err := leaf.add(os.Getpid()); err != nil {
		return err
	}
	return enableControllers(cgroupRoot)
}
