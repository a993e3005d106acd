//go:build linux

// Package volume prepares the folders that a pod's containers mount.
package volume

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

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
}

// Prepare mounts MemoryDir, unless an earlier agent has.
func (h Host) Prepare() error {
	return mountMemory(h.MemoryDir, "mode=0750", unix.MS_NOSUID|unix.MS_NODEV)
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
}

// source is a folder or file on the node.
type source struct {
	path     string
	readOnly bool
}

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
	var ready source
	switch projected := asProjected(spec.VolumeSource); {
	case projected != nil:
		ready = source{path: filepath.Join(s.memoryDir, spec.Name), readOnly: true}
		err = projection{Set: s, volume: v, pod: pod, spec: projected}.write(ctx, ready.path)
	case s.source(spec.Name).path != "" && v.refreshAt.IsZero():
		return nil
	default:
		ready, err = s.attach(ctx, pod, spec)
	}
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		v.source = ready
	}
	return err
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
	return errors.Join(RemoveTree(s.dir), RemoveTree(s.memoryDir))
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
		for _, v := range c.Env {
			if v.ValueFrom != nil && v.ValueFrom.FileKeyRef != nil {
				used[v.ValueFrom.FileKeyRef.VolumeName] = true
			}
		}
	}
	return used
}

// mountMemory makes dir a tmpfs, unless it is a mount already.
func mountMemory(dir, options string, flags uintptr) error {
	if err := os.MkdirAll(dir, 0o750); err != nil || mounted(dir) {
		return err
	}
	if err := unix.Mount("tmpfs", dir, "tmpfs", flags, options); err != nil {
		return fmt.Errorf("mount a tmpfs on %s: %w", dir, err)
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
