//go:build linux

// Package volume prepares the folders that a pod's containers mount.
package volume

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	"k8s.io/utils/keymutex"

	"proa.dev/proa/internal/node/agent/csi"
	"proa.dev/proa/internal/node/agent/lifecycle"
	"proa.dev/proa/internal/node/agent/objects"
	"proa.dev/proa/internal/node/agent/translate"
)

// Host is what all pods' volumes on a node share.
type Host struct {
	Client kubernetes.Interface
	CSI    *csi.Drivers
	// MemoryDir holds the files that come from the API, so that no Secret or token reaches a disk. It is one tmpfs
	// for the whole node, because every mount makes each later container slower to start.
	MemoryDir string
	LocalDir  string // holds the folders of provisioned volumes
	Node      func() *corev1.Node
	Disks     keymutex.KeyMutex // by device
}

// Prepare mounts MemoryDir, unless an earlier agent has.
func (h Host) Prepare() error {
	return mountMemory("tmpfs", h.MemoryDir, "mode=0750", unix.MS_NOSUID|unix.MS_NODEV)
}

// Set is the volumes of one pod.
type Set struct {
	host      Host
	objects   *objects.Reader
	dir       string // on disk
	memoryDir string

	mu      sync.Mutex
	volumes map[string]*volume
}

// volume is one volume. Only Sync touches it, apart from source.
type volume struct {
	source       source // guarded by Set.mu; zero until the volume is ready
	files        files  // as last written
	tokens       map[int]token
	certificates map[int]*certificate
	refreshAt    time.Time
	size         int64 // of a claim, as far as this node has grown it
}

// source is a folder, file or device on the node.
type source struct {
	path            string
	readOnly, block bool
	claim           string // its name, if there is one
	republish       bool   // it is to be attached again from time to time
	// grow and measure are nil for a volume that can't.
	grow    func(context.Context, *corev1.PersistentVolume) error
	measure func(context.Context) (*statsapi.FsStats, error)
}

// revisitPeriod paces drivers that rotate what they have mounted, and the look at claims that may grow: a node has no
// right to watch those.
const revisitPeriod = time.Minute

// NewSet returns the volumes of the pod whose own folder is podDir.
func (h Host) NewSet(podDir string, reader *objects.Reader) *Set {
	return &Set{
		host: h, objects: reader, volumes: map[string]*volume{},
		dir: filepath.Join(podDir, "volumes"), memoryDir: filepath.Join(h.MemoryDir, filepath.Base(podDir)),
	}
}

// Sync sets up the pod's volumes, or brings their files up to date. One that fails doesn't hold up the others.
// It returns when a credential is next due for renewal. Calls must not overlap.
func (s *Set) Sync(ctx context.Context, pod translate.Pod) (refreshAt time.Time, err error) {
	var wg sync.WaitGroup
	errs := make([]error, len(pod.Spec.Volumes))
	used := usedVolumes(pod.Pod)
	for i, spec := range pod.Spec.Volumes {
		if used[spec.Name] && spec.Image == nil {
			wg.Go(func() {
				if err := s.sync(ctx, pod, spec); err != nil {
					errs[i] = fmt.Errorf("MountVolume.SetUp failed for volume %q : %w", spec.Name, err)
				}
			})
		}
	}
	wg.Wait()
	for name := range used {
		refreshAt = sooner(refreshAt, s.volume(name).refreshAt)
	}
	return refreshAt, errors.Join(errs...)
}

func (s *Set) sync(ctx context.Context, pod translate.Pod, spec corev1.Volume) (err error) {
	v := s.volume(spec.Name)
	ready := s.source(spec.Name)
	switch projected := asProjected(spec.VolumeSource); {
	case projected != nil:
		ready = source{path: filepath.Join(s.memoryDir, spec.Name), readOnly: true}
		err = projection{Set: s, volume: v, pod: pod, spec: projected}.write(ctx, ready.path)
	case ready.path == "" || ready.republish:
		ready, err = s.attach(ctx, pod, spec)
	}
	if err != nil {
		return err
	}
	s.mu.Lock()
	v.source = ready
	s.mu.Unlock()
	if ready.republish || ready.grow != nil {
		v.refreshAt = time.Now().Add(revisitPeriod)
	}
	if ready.grow == nil || ready.readOnly {
		return nil
	}
	return s.growIfDue(ctx, pod.Namespace, v, ready)
}

func (s *Set) volume(name string) *volume {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.volumes[name] == nil {
		s.volumes[name] = &volume{tokens: map[int]token{}, certificates: map[int]*certificate{}}
	}
	return s.volumes[name]
}

func (s *Set) source(name string) source {
	v := s.volume(name)
	s.mu.Lock()
	defer s.mu.Unlock()
	return v.source
}

// Release unmounts and deletes all that the pod's volumes have on the node. Claims keep their data.
func (s *Set) Release() error {
	s.mu.Lock()
	clear(s.volumes)
	s.mu.Unlock()
	return errors.Join(RemoveTree(s.dir), RemoveTree(s.memoryDir))
}

// Measure returns how full those volumes are that can tell. One that fails to is left out.
func (s *Set) Measure(ctx context.Context, namespace string) (all []statsapi.VolumeStats) {
	s.mu.Lock()
	names := slices.Sorted(maps.Keys(s.volumes))
	s.mu.Unlock()
	for _, name := range names {
		from := s.source(name)
		if from.measure == nil {
			continue
		}
		if usage, err := from.measure(ctx); err == nil {
			all = append(all, statsapi.VolumeStats{Name: name, FsStats: *usage})
			if from.claim != "" {
				all[len(all)-1].PVCRef = &statsapi.PVCReference{Namespace: namespace, Name: from.claim}
			}
		}
	}
	return all
}

// Device returns the raw volume that a container is to have at path.
func (s *Set) Device(name, path string) (*cri.Device, error) {
	from := s.source(name)
	if !from.block {
		return nil, fmt.Errorf("volume %q is not set up as a block device", name)
	}
	device := &cri.Device{HostPath: from.path, ContainerPath: filepath.Join("/", path), Permissions: "mrw"}
	if from.readOnly {
		device.Permissions = "r"
	}
	return device, nil
}

// Dir is the folder of the named emptyDir.
func (s *Set) Dir(name string) string { return filepath.Join(s.dir, name) }

// usedVolumes returns the names of the volumes that some container needs. The others are never set up.
func usedVolumes(pod *corev1.Pod) map[string]bool {
	used := map[string]bool{}
	for c := range lifecycle.Containers(pod) {
		for _, m := range c.VolumeMounts {
			used[m.Name] = true
		}
		for _, d := range c.VolumeDevices {
			used[d.Name] = true
		}
		for _, v := range c.Env {
			if v.ValueFrom != nil && v.ValueFrom.FileKeyRef != nil {
				used[v.ValueFrom.FileKeyRef.VolumeName] = true
			}
		}
	}
	return used
}

// mountMemory makes dir a tmpfs or a hugetlbfs, unless it is a mount already.
func mountMemory(kind, dir, options string, flags uintptr) error {
	if err := os.MkdirAll(dir, 0o750); err != nil || mounted(dir) {
		return err
	}
	if err := unix.Mount(kind, dir, kind, flags, options); err != nil {
		return fmt.Errorf("mount a %s on %s: %w", kind, dir, err)
	}
	return nil
}

// mounted reports whether dir is on another file system than its parent.
func mounted(dir string) bool {
	var own, parent unix.Stat_t
	return unix.Stat(dir, &own) == nil && unix.Stat(filepath.Dir(dir), &parent) == nil && own.Dev != parent.Dev
}

// sooner returns the earlier of two times, of which zero means never.
func sooner(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
