//go:build linux

package volume

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/ephemeral"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	mount "k8s.io/mount-utils"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/node/agent/csi"
	"proa.dev/proa/internal/node/agent/translate"
)

// attach sets up a volume whose content the node doesn't write.
func (s *Set) attach(ctx context.Context, pod translate.Pod, spec corev1.Volume) (source, error) {
	dir := s.Dir(spec.Name)
	switch {
	case spec.EmptyDir != nil:
		return source{path: dir}, emptyDir(dir, spec.EmptyDir, pod)
	case spec.HostPath != nil:
		return source{path: spec.HostPath.Path}, hostPath(spec.HostPath)
	case spec.NFS != nil:
		return source{dir, spec.NFS.ReadOnly}, mountNFS(dir, spec.NFS, nil)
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
		return mountMemory(dir, fmt.Sprintf("mode=%o,gid=%d,size=%d", mode, group, size), 0)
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
func mountNFS(dir string, spec *corev1.NFSVolumeSource, options []string) error {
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
	return mount.NewWithoutSystemd("").Mount(server+":"+spec.Path, dir, "nfs", options)
}

func (s *Set) attachClaim(ctx context.Context, pod *corev1.Pod, spec corev1.Volume) (source, error) {
	pv, err := s.boundVolume(ctx, pod, spec)
	if err != nil {
		return source{}, err
	}
	readOnly := spec.PersistentVolumeClaim != nil && spec.PersistentVolumeClaim.ReadOnly
	switch from := pv.Spec; {
	case ptr.Deref(from.VolumeMode, "") == corev1.PersistentVolumeBlock:
		return source{}, fmt.Errorf("PersistentVolume %s has volumeMode Block, which this node doesn't support", pv.Name)
	case from.CSI != nil:
		return s.attachCSI(ctx, pod, spec.Name, csi.Persistent(pv, readOnly))
	case from.NFS != nil:
		return source{s.Dir(spec.Name), readOnly || from.NFS.ReadOnly}, mountNFS(s.Dir(spec.Name), from.NFS, from.MountOptions)
	case from.HostPath == nil && from.Local == nil:
		return source{}, fmt.Errorf("PersistentVolume %s is not of a type that this node supports: csi, hostPath, local or nfs", pv.Name)
	case len(from.MountOptions) > 0:
		return source{}, fmt.Errorf("PersistentVolume %s has mountOptions, which this node applies to nfs only", pv.Name)
	case from.HostPath != nil:
		return source{from.HostPath.Path, readOnly}, hostPath(from.HostPath)
	}
	local := source{pv.Spec.Local.Path, readOnly}
	if err := s.host.provision(pv); err != nil {
		return source{}, err
	}
	if info, err := os.Stat(local.path); err != nil || !info.IsDir() {
		return source{}, fmt.Errorf("local.path %s of PersistentVolume %s is not a directory on this node", local.path, pv.Name)
	}
	if readOnly || fsGroup(pod) == nil {
		return local, nil
	}
	return local, shareWithGroup(local.path, pod.Spec.SecurityContext)
}

func (s *Set) boundVolume(ctx context.Context, pod *corev1.Pod, spec corev1.Volume) (*corev1.PersistentVolume, error) {
	name := ephemeral.VolumeClaimName(pod, &spec)
	if spec.PersistentVolumeClaim != nil {
		name = spec.PersistentVolumeClaim.ClaimName
	}
	api := s.host.Client.CoreV1()
	claim, err := api.PersistentVolumeClaims(pod.Namespace).Get(ctx, name, metav1.GetOptions{})
	if err == nil && spec.Ephemeral != nil {
		err = ephemeral.VolumeIsForPod(pod, claim)
	}
	if err != nil {
		return nil, err
	}
	if claim.Status.Phase != corev1.ClaimBound {
		return nil, fmt.Errorf("PersistentVolumeClaim %s is not bound", name)
	}
	pv, err := api.PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	if pv.Spec.ClaimRef == nil || pv.Spec.ClaimRef.UID != claim.UID {
		return nil, fmt.Errorf("PersistentVolume %s is not bound to claim %s", pv.Name, name)
	}
	if err := storagehelpers.CheckNodeAffinity(pv, s.host.Node().Labels); err != nil {
		return nil, fmt.Errorf("PersistentVolume %s lies on another node: %w", pv.Name, err)
	}
	return pv, nil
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
