//go:build linux

package spec

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/opencontainers/runtime-spec/specs-go"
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
