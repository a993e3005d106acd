//go:build linux

package spec

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	"tags.cncf.io/container-device-interface/pkg/cdi"
)

// setDevices denies every device but the harmless ones that crun and runc add, and those that were granted.
func setDevices(s *specs.Spec, c Container) error {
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

// setCDIDevices adds the nodes, mounts, variables and hooks that a driver described for each named device.
// Drivers write those descriptions as they prepare a claim, so they are read afresh.
func setCDIDevices(s *specs.Spec, c Container) error {
	var names []string
	for _, device := range c.Config.GetCDIDevices() {
		names = append(names, device.Name)
	}
	if len(names) == 0 {
		return nil
	}
	descriptions, err := cdi.NewCache(cdi.WithAutoRefresh(false))
	if err == nil {
		_, err = descriptions.InjectDevices(s, names...)
	}
	if err != nil {
		return fmt.Errorf("%w; their driver must describe them in %s", err, strings.Join(cdi.DefaultSpecDirs, " or "))
	}
	return nil
}
