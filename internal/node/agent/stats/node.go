//go:build linux

package stats

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	api "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	"k8s.io/utils/ptr"
)

// Node measures the node as a whole.
func (c *Collector) Node(ctx context.Context) (*api.NodeStats, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil, err
	}
	var system unix.Sysinfo_t
	kernel, statErr := proc.Stat()
	mem, memErr := proc.Meminfo()
	maxPID, pidErr := proc.SysctlInts("kernel.pid_max")
	disk, diskErr := Filesystem(c.dir)
	if err := cmp.Or(statErr, memErr, pidErr, diskErr, unix.Sysinfo(&system)); err != nil {
		return nil, err
	}
	if mem.MemAvailableBytes == nil || len(maxPID) == 0 {
		return nil, errors.New("/proc doesn't show the available memory and process IDs")
	}
	now, booted, cpu := metav1.Now(), time.Unix(int64(kernel.BootTime), 0), kernel.CPUTotal
	node := &api.NodeStats{
		NodeName: c.name, StartTime: metav1.NewTime(booted),
		CPU: c.rate("", booted, now.Time, uint64((cpu.User+cpu.Nice+cpu.System+cpu.IRQ+cpu.SoftIRQ)*1e9)),
		Memory: &api.MemoryStats{
			Time: now, AvailableBytes: mem.MemAvailableBytes, RSSBytes: mem.AnonPagesBytes,
			UsageBytes: new(*mem.MemTotalBytes - *mem.MemFreeBytes), WorkingSetBytes: new(*mem.MemTotalBytes - *mem.MemAvailableBytes),
		},
		Fs: disk, Runtime: &api.RuntimeStats{ImageFs: c.imageFilesystem(ctx)},
		Rlimit: &api.RlimitStats{Time: now, MaxPID: new(int64(maxPID[0])), NumOfRunningProcesses: new(int64(system.Procs))},
	}
	confine(node)
	return node, nil
}

// imageFilesystem returns no figures if the runtime is away or keeps its images where we can't look.
func (c *Collector) imageFilesystem(ctx context.Context) *api.FsStats {
	if info, err := c.images.ImageFsInfo(ctx); err == nil && len(info.ImageFilesystems) > 0 {
		images := info.ImageFilesystems[0]
		if disk, err := Filesystem(images.GetFsId().GetMountpoint()); err == nil {
			disk.UsedBytes, disk.InodesUsed = value(images.UsedBytes), value(images.InodesUsed)
			return disk
		}
	}
	return &api.FsStats{Time: metav1.Now()}
}

// Filesystem measures the file system that holds path.
func Filesystem(path string) (*api.FsStats, error) {
	var s unix.Statfs_t
	if err := unix.Statfs(path, &s); err != nil {
		return nil, err
	}
	block := uint64(s.Bsize)
	return &api.FsStats{
		Time: metav1.Now(), CapacityBytes: new(s.Blocks * block), AvailableBytes: new(s.Bavail * block), UsedBytes: new((s.Blocks - s.Bfree) * block),
		Inodes: new(s.Files), InodesFree: new(s.Ffree), InodesUsed: new(s.Files - s.Ffree),
	}, nil
}

// addFiles adds what the pod keeps on the node's disk: writable layers, logs and emptyDirs.
func addFiles(out *api.PodStats, pod Pod, disk api.FsStats) {
	var bytes, inodes uint64
	count := func(part *api.FsStats) *api.FsStats {
		bytes, inodes = bytes+ptr.Deref(part.UsedBytes, 0), inodes+ptr.Deref(part.InodesUsed, 0)
		return part
	}
	for i := range out.Containers {
		c := &out.Containers[i]
		count(c.Rootfs)
		c.Logs = count(treeUsage(filepath.Join(pod.LogDir, c.Name), disk))
	}
	for _, v := range pod.Spec.Volumes {
		if v.EmptyDir != nil && v.EmptyDir.Medium == corev1.StorageMediumDefault {
			out.VolumeStats = append(out.VolumeStats, api.VolumeStats{Name: v.Name, FsStats: *count(treeUsage(pod.VolumeDir(v.Name), disk))})
		}
	}
	disk.UsedBytes, disk.InodesUsed = &bytes, &inodes
	out.EphemeralStorage = &disk
}

// treeUsage returns disk's figures with dir's share as the part used. Files that vanish meanwhile aren't counted.
func treeUsage(dir string, disk api.FsStats) *api.FsStats {
	var bytes, device uint64
	seen := map[uint64]bool{}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		var s syscall.Stat_t
		if err != nil || syscall.Lstat(path, &s) != nil {
			return nil
		}
		if device = cmp.Or(device, s.Dev); s.Dev != device && entry.IsDir() {
			return fs.SkipDir
		}
		if s.Dev == device && !seen[s.Ino] {
			seen[s.Ino], bytes = true, bytes+uint64(s.Blocks)*512
		}
		return nil
	})
	disk.UsedBytes, disk.InodesUsed = &bytes, new(uint64(len(seen)))
	return &disk
}
