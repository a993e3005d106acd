//go:build linux

package volume

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	mount "k8s.io/mount-utils"
	"k8s.io/utils/exec"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/node/agent/plugins"
	"proa.dev/proa/internal/node/agent/stats"
)

// attachLocal sets up a local volume: a folder, a raw device, or a device whose file system is mounted on dir.
func (s *Set) attachLocal(pod *corev1.Pod, pv *corev1.PersistentVolume, dir string, readOnly bool) (source, error) {
	if err := s.host.provision(pv); err != nil {
		return source{}, err
	}
	ready := source{path: pv.Spec.Local.Path, readOnly: readOnly}
	info, err := os.Stat(ready.path)
	isDisk := err == nil && info.Mode().Type() == fs.ModeDevice
	switch block := ptr.Deref(pv.Spec.VolumeMode, "") == corev1.PersistentVolumeBlock; {
	case block && !isDisk:
		return source{}, fmt.Errorf("local.path %s of PersistentVolume %s is not a block device on this node", ready.path, pv.Name)
	case !isDisk && (err != nil || !info.IsDir()):
		return source{}, fmt.Errorf("local.path %s of PersistentVolume %s is not a directory or a block device on this node", ready.path, pv.Name)
	case (block || !isDisk) && len(pv.Spec.MountOptions) > 0:
		return source{}, fmt.Errorf("PersistentVolume %s has mountOptions, which apply only to a device that the node mounts", pv.Name)
	case block:
		ready.grow = func(context.Context, *corev1.PersistentVolume) error { return nil } // the pod has the device itself
		return ready, nil
	case isDisk:
		device := ready.path
		if err := s.host.mountDisk(device, dir, ptr.Deref(pv.Spec.Local.FSType, ""), pv.Spec.MountOptions, readOnly); err != nil {
			return source{}, err
		}
		ready.path, ready.grow = dir, func(context.Context, *corev1.PersistentVolume) error {
			_, err := mount.NewResizeFs(exec.New()).Resize(device, dir)
			return err
		}
	}
	ready.measure = func(context.Context) (*statsapi.FsStats, error) { return stats.Filesystem(ready.path) }
	if readOnly || fsGroup(pod) == nil {
		return ready, nil
	}
	return ready, shareWithGroup(ready.path, pod.Spec.SecurityContext)
}

// mountDisk formats a device that is blank, unless it is only to be read. The mount is writable either way, since pods
// that share a device share one file system; it is the container's view that is read-only.
func (h Host) mountDisk(device, dir, fsType string, options []string, readOnly bool) error {
	device, err := filepath.EvalSymlinks(device)
	if err = cmp.Or(err, os.MkdirAll(dir, 0o750)); err != nil || mounted(dir) {
		return err
	}
	defer plugins.Lock(h.Disks, device)() // or two pods could both find it blank
	mounter := mount.NewWithoutSystemd("")
	if readOnly {
		return mounter.Mount(device, dir, fsType, options)
	}
	return mount.NewSafeFormatAndMount(mounter, exec.New()).FormatAndMount(device, dir, fsType, options)
}
