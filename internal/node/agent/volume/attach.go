//go:build linux

package volume

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/node/agent/csi"
	"proa.dev/proa/internal/node/agent/stats"
	"proa.dev/proa/internal/node/agent/translate"
)

// attach sets up a volume whose content the node doesn't write.
func (s *Set) attach(ctx context.Context, pod translate.Pod, spec corev1.Volume) (source, error) {
	dir := s.Dir(spec.Name)
	switch {
	case spec.EmptyDir != nil:
		ready := source{path: dir}
		if spec.EmptyDir.Medium == corev1.StorageMediumMemory {
			ready.measure = func(context.Context) (*statsapi.FsStats, error) { return stats.Filesystem(dir) }
		}
		return ready, emptyDir(dir, spec.EmptyDir, pod)
	case spec.HostPath != nil:
		return source{path: spec.HostPath.Path}, hostPath(spec.HostPath)
	case spec.NFS != nil:
		return source{path: dir, readOnly: spec.NFS.ReadOnly}, mountNFS(ctx, dir, spec.NFS, nil)
	case spec.CSI != nil:
		return s.attachCSI(ctx, pod.Pod, spec.Name, csi.Inline(pod.Pod, spec.Name, spec.CSI))
	case spec.PersistentVolumeClaim != nil, spec.Ephemeral != nil:
		return s.attachClaim(ctx, pod.Pod, spec)
	}
	return source{}, errors.New("this node doesn't support its type")
}

func emptyDir(dir string, spec *corev1.EmptyDirVolumeSource, pod translate.Pod) error {
	mode, group := uint32(ptr.Deref(spec.Mode, 0o777)), int64(0)
	if spec.Medium == corev1.StorageMediumMemory && spec.Mode == nil {
		mode |= unix.S_ISVTX // like any fresh tmpfs, which programs that use it as /tmp check for
	}
	if g := fsGroup(pod.Pod); g != nil {
		mode, group = mode|unix.S_ISGID|0o770, *g
	}
	if spec.Medium == corev1.StorageMediumMemory {
		size := pod.Node.Allocatable.Memory().Value()
		if limit := pod.PodResources().MemoryLimitInBytes; limit > 0 {
			size = min(size, limit)
		}
		if spec.SizeLimit != nil && spec.SizeLimit.Sign() > 0 {
			size = min(size, spec.SizeLimit.Value())
		}
		return mountMemory("tmpfs", dir, fmt.Sprintf("mode=%o,gid=%d,size=%d", mode, group, size), 0)
	}
	if spec.Medium != corev1.StorageMediumDefault {
		size, err := pod.HugePageSize(spec.Medium)
		if err != nil {
			return err
		}
		return mountMemory("hugetlbfs", dir, fmt.Sprintf("mode=%o,gid=%d,pagesize=%d", mode, group, size), 0)
	}
	return makeOnce(dir, mode, group)
}

func makeOnce(dir string, mode uint32, group int64) error {
	if _, err := os.Lstat(dir); err == nil {
		return nil // a pod has had it, and may have changed its mode
	}
	// It gets its name last, so that a crash can't leave it there with the wrong mode.
	draft := dir + ".new"
	if err := os.MkdirAll(draft, 0o750); err != nil {
		return err
	}
	if err := errors.Join(os.Chown(draft, -1, int(group)), unix.Chmod(draft, mode)); err != nil {
		return err
	}
	return os.Rename(draft, dir)
}

func hostPath(spec *corev1.HostPathVolumeSource) error {
	kind := ptr.Deref(spec.Type, corev1.HostPathUnset)
	info, err := os.Stat(spec.Path)
	if errors.Is(err, fs.ErrNotExist) {
		switch kind {
		case corev1.HostPathUnset, corev1.HostPathDirectoryOrCreate:
			return os.MkdirAll(spec.Path, 0o755)
		case corev1.HostPathFileOrCreate:
			return os.WriteFile(spec.Path, nil, 0o644)
		}
	}
	want, checked := map[corev1.HostPathType]struct {
		mode fs.FileMode
		name string
	}{
		corev1.HostPathDirectory:         {fs.ModeDir, "directory"},
		corev1.HostPathDirectoryOrCreate: {fs.ModeDir, "directory"},
		corev1.HostPathFile:              {0, "file"},
		corev1.HostPathFileOrCreate:      {0, "file"},
		corev1.HostPathSocket:            {fs.ModeSocket, "socket file"},
		corev1.HostPathCharDev:           {fs.ModeDevice | fs.ModeCharDevice, "character device"},
		corev1.HostPathBlockDev:          {fs.ModeDevice, "block device"},
	}[kind]
	if checked && (err != nil || info.Mode().Type() != want.mode) {
		return fmt.Errorf("hostPath type check failed: %s is not a %s", spec.Path, want.name)
	}
	return err
}

// mountNFS needs mount.nfs on the machine, which negotiates the protocol's version.
func mountNFS(ctx context.Context, dir string, spec *corev1.NFSVolumeSource, options []string) error {
	server := spec.Server
	if strings.HasPrefix(server, "-") {
		return fmt.Errorf("nfs.server %q is not a host name", server)
	}
	if strings.Contains(server, ":") && !strings.HasPrefix(server, "[") {
		server = "[" + server + "]"
	}
	if err := os.MkdirAll(dir, 0o750); err != nil || mounted(dir) {
		return err
	}
	if spec.ReadOnly {
		options = slices.Concat(options, []string{"ro"})
	}
	args := []string{"-t", "nfs", server + ":" + spec.Path, dir}
	if len(options) > 0 {
		args = append(args, "-o", strings.Join(options, ","))
	}
	// mount.nfs, a child of mount, may wait for its server without end. That must not keep a deleted pod from going.
	cmd := exec.CommandContext(ctx, "mount", args...)
	cmd.SysProcAttr = &unix.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return unix.Kill(-cmd.Process.Pid, unix.SIGKILL) }
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("mount %s:%s: %w: %s", server, spec.Path, cmp.Or(ctx.Err(), err), bytes.TrimSpace(output))
	}
	return nil
}

func fsGroup(pod *corev1.Pod) *int64 {
	if pod.Spec.SecurityContext == nil {
		return nil
	}
	return pod.Spec.SecurityContext.FSGroup
}

// shareWithGroup lets the pod's fsGroup read and write all that is in dir, and all that is made there later.
func shareWithGroup(dir string, security *corev1.PodSecurityContext) error {
	group := int(*security.FSGroup)
	var top unix.Stat_t
	if ptr.Deref(security.FSGroupChangePolicy, "") == corev1.FSGroupChangeOnRootMismatch && unix.Stat(dir, &top) == nil &&
		int(top.Gid) == group && top.Mode&(unix.S_ISGID|0o770) == unix.S_ISGID|0o770 {
		return nil
	}
	root, err := os.OpenRoot(dir) // another pod may be planting links in it
	if err != nil {
		return err
	}
	defer root.Close()
	return fs.WalkDir(root.FS(), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type() == fs.ModeSymlink {
			return ignoreMissing(err)
		}
		info, err := root.Lstat(path)
		if err != nil {
			return ignoreMissing(err)
		}
		mode := info.Mode()&^(fs.ModeSetuid|fs.ModeSetgid) | 0o660
		if info.IsDir() {
			mode |= fs.ModeSetgid | 0o770
		}
		return ignoreMissing(errors.Join(root.Lchown(path, -1, group), root.Chmod(path, mode)))
	})
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
