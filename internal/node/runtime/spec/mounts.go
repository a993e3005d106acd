//go:build linux

package spec

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// setMounts lists the kernel's file systems, then the volumes with parents before their children.
func setMounts(s *specs.Spec, c Container) error {
	var volumes []specs.Mount
	for _, m := range c.Mounts {
		volume, err := bind(s, m)
		if err != nil {
			return fmt.Errorf("mount at %s: %w", m.ContainerPath, err)
		}
		volumes = append(volumes, volume)
	}
	slices.SortStableFunc(volumes, func(a, b specs.Mount) int {
		return cmp.Compare(strings.Count(a.Destination, "/"), strings.Count(b.Destination, "/"))
	})
	s.Mounts = slices.DeleteFunc(kernelMounts(c.security().GetPrivileged()), func(m specs.Mount) bool {
		return slices.ContainsFunc(volumes, func(v specs.Mount) bool { return within(m.Destination, v.Destination) })
	})
	s.Mounts = append(s.Mounts, volumes...)
	return nil
}

func within(path, dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") }

func kernelMounts(privileged bool) []specs.Mount {
	access := "ro"
	if privileged {
		access = "rw"
	}
	mount := func(kind, at, options string) specs.Mount {
		return specs.Mount{Type: kind, Source: kind, Destination: at, Options: strings.Split(options, ",")}
	}
	return []specs.Mount{
		mount("proc", "/proc", "nosuid,noexec,nodev"),
		mount("tmpfs", "/dev", "nosuid,strictatime,mode=755,size=65536k"),
		mount("devpts", "/dev/pts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid=5"),
		mount("mqueue", "/dev/mqueue", "nosuid,noexec,nodev"),
		mount("sysfs", "/sys", "nosuid,noexec,nodev,"+access),
		mount("cgroup", "/sys/fs/cgroup", "nosuid,noexec,nodev,relatime,"+access),
	}
}

func bind(s *specs.Spec, m *cri.Mount) (specs.Mount, error) {
	options := []string{"rbind", "rw"}
	if m.Readonly {
		options[1] = "ro"
	}
	if m.RecursiveReadOnly {
		if !m.Readonly || m.Propagation != cri.MountPropagation_PROPAGATION_PRIVATE {
			return specs.Mount{}, errors.New("recursiveReadOnly needs readOnly, and no mountPropagation")
		}
		options = append(options, "rro")
	}
	for _, option := range m.MountOptions {
		if option != "noexec" && option != "nodev" && option != "nosuid" {
			return specs.Mount{}, fmt.Errorf("mount option %q is not one of noexec, nodev and nosuid", option)
		}
		options = append(options, option)
	}
	propagation, err := propagationOf(m)
	if propagation == "rshared" || propagation == "rslave" && s.Linux.RootfsPropagation == "" {
		s.Linux.RootfsPropagation = propagation // or the container's copy of the mount is cut off before it is bound
	}
	return specs.Mount{Type: "bind", Source: m.HostPath, Destination: path.Join("/", m.ContainerPath), Options: append(options, propagation)}, err
}

// propagationOf refuses propagation from a mount that does not propagate, which the kernel would silently ignore.
func propagationOf(m *cri.Mount) (string, error) {
	if m.Propagation == cri.MountPropagation_PROPAGATION_PRIVATE {
		return "rprivate", nil
	}
	source, err := filepath.EvalSymlinks(m.HostPath)
	if err != nil {
		return "", err
	}
	parents, err := mountinfo.GetMounts(func(i *mountinfo.Info) (skip, stop bool) {
		return i.Mountpoint != "/" && !within(source, i.Mountpoint), false
	})
	if err != nil || len(parents) == 0 {
		return "", errors.Join(err, fmt.Errorf("find the mount that holds %s", source))
	}
	slices.Reverse(parents) // of two at one place, the later is on top
	holder := slices.MaxFunc(parents, func(a, b *mountinfo.Info) int { return cmp.Compare(len(a.Mountpoint), len(b.Mountpoint)) })
	shared, slave := strings.Contains(holder.Optional, "shared:"), strings.Contains(holder.Optional, "master:")
	switch {
	case m.Propagation == cri.MountPropagation_PROPAGATION_BIDIRECTIONAL && shared:
		return "rshared", nil
	case m.Propagation == cri.MountPropagation_PROPAGATION_HOST_TO_CONTAINER && (shared || slave):
		return "rslave", nil
	}
	return "", fmt.Errorf("mountPropagation needs a shared mount; run `mount --make-rshared %s` on the node", holder.Mountpoint)
}

// setDevices denies every device but the harmless ones that crun and runc add, and those that were granted.
func setDevices(s *specs.Spec, c Container) error {
	if len(c.Config.GetCDIDevices()) > 0 {
		return fmt.Errorf("CDI device %q: the built-in runtime does not support CDI; use containerd or CRI-O through --cri-socket", c.Config.CDIDevices[0].Name)
	}
	privileged := c.security().GetPrivileged()
	s.Linux.Resources = &specs.LinuxResources{Devices: []specs.LinuxDeviceCgroup{{Allow: privileged, Access: "rwm"}}}
	for _, granted := range c.Config.GetDevices() {
		devices, err := findDevices(granted.HostPath, granted.ContainerPath)
		if err != nil || len(devices) == 0 {
			return errors.Join(fmt.Errorf("%s is not a device, nor a folder of them", granted.HostPath), err)
		}
		for _, d := range devices {
			rule := specs.LinuxDeviceCgroup{Allow: true, Type: d.Type, Major: &d.Major, Minor: &d.Minor, Access: cmp.Or(granted.Permissions, "rwm")}
			s.Linux.Resources.Devices = append(s.Linux.Resources.Devices, rule)
		}
		s.Linux.Devices = append(s.Linux.Devices, devices...)
	}
	if !privileged {
		return nil
	}
	all, err := findDevices("/dev", "/dev")
	for _, d := range all {
		taken := slices.ContainsFunc(s.Linux.Devices, func(other specs.LinuxDevice) bool { return other.Path == d.Path })
		if !taken && d.Path != "/dev/console" && d.Path != "/dev/ptmx" { // those belong to the container's own terminals
			s.Linux.Devices = append(s.Linux.Devices, d)
		}
	}
	return err
}

// findDevices describes the devices at or below from as they are to appear at to.
func findDevices(from, to string) (devices []specs.LinuxDevice, err error) {
	if from, err = filepath.EvalSymlinks(from); err != nil {
		return nil, err
	}
	err = filepath.WalkDir(from, func(path string, entry fs.DirEntry, err error) error {
		if path == "/dev/pts" || path == "/dev/shm" || path == "/dev/mqueue" {
			return fs.SkipDir
		}
		var stat unix.Stat_t
		if err != nil || entry.Type()&fs.ModeDevice == 0 || unix.Stat(path, &stat) != nil {
			return nil // devices come and go
		}
		kind := "b"
		if entry.Type()&fs.ModeCharDevice != 0 {
			kind = "c"
		}
		devices = append(devices, specs.LinuxDevice{
			Path: filepath.Join("/", to, strings.TrimPrefix(path, from)), Type: kind,
			Major: int64(unix.Major(stat.Rdev)), Minor: int64(unix.Minor(stat.Rdev)),
			FileMode: new(fs.FileMode(stat.Mode).Perm()), UID: &stat.Uid, GID: &stat.Gid,
		})
		return nil
	})
	return devices, err
}
