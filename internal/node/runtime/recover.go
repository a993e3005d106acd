//go:build linux

package runtime

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"proa.dev/proa/internal/node/runtime/oci"
	"proa.dev/proa/internal/node/runtime/stdio"
)

// recover takes over from the last daemon. Its records say what it meant to exist, and the kernel says what does:
// after a kill that is everything, and after a reboot nothing.
func (s *service) recover() error {
	if ranges, err := os.ReadFile(s.rangesFile()); err == nil && len(ranges) > 0 {
		s.warn("restore the pod ranges", "", s.setRanges(string(ranges)))
	}
	var pods []*pod
	err := eachRecord(s, "pods", func(r podRecord) bool {
		if r.Status == nil || r.Config == nil {
			return false
		}
		p := s.newPod(r)
		p.pause = s.runner.Adopt(p.id, p.runDir)
		s.pods[p.id], s.names[podName(p.config.Metadata)], pods = p, p.id, append(pods, p)
		return true
	})
	if err != nil {
		return err
	}
	var containers []*container
	err = eachRecord(s, "containers", func(r containerRecord) bool {
		if r.Status == nil || s.pods[r.Pod] == nil {
			return false
		}
		containers = append(containers, s.newContainer(s.pods[r.Pod], r))
		return true
	})
	if err != nil {
		return err
	}
	s.warn("recover a container", "", inParallel(containers, s.recoverContainer))
	s.recoverPods(pods)
	s.warn("release the layers of lost containers", "", s.images.ReleaseUnless(func(id string) bool {
		_, err := s.container(id)
		return err == nil
	}))
	go func() { s.warn("delete unused layers", "", s.images.Sweep()) }()
	return nil
}

// eachRecord offers every record of a kind to accept, and deletes what is unreadable or refused.
func eachRecord[Record any](s *service, kind string, accept func(Record) bool) error {
	entries, err := os.ReadDir(filepath.Join(s.config.Dir, kind))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		id := entry.Name()
		plain, mapped := s.foldersOf(kind, id, false), s.foldersOf(kind, id, true)
		if record, err := load[Record](plain.dir); err == nil && accept(record) {
			continue
		}
		s.log.Warn("discarding a record that a crash left incomplete", "kind", kind, "id", id)
		failure := errors.Join(mapped.mounts.Remove(), plain.removeRunning(), s.runner.Forget(id), s.images.Release(id))
		if failure == nil {
			failure = os.RemoveAll(plain.dir)
		}
		s.warn("discard a record", id, failure)
	}
	return err
}

// recoverPods lets the living claim their cgroups first: a pod's dead sandboxes share its cgroup, and would remove it.
func (s *service) recoverPods(pods []*pod) {
	dead := slices.DeleteFunc(pods, func(p *pod) bool {
		if !p.ready() || !p.alive() {
			return false
		}
		s.warn("recover a sandbox's cgroup", p.id, s.podCgroups.Apply(p.id, p.cgroup, p.limits.Resources, p.limits.Overhead))
		return true
	})
	s.warn("clean up after a sandbox", "", inParallel(dead, s.stopPod))
}

func (s *service) recoverContainer(c *container) (err error) {
	c.lock.Lock()
	defer c.lock.Unlock()
	if c.state() == cri.ContainerState_CONTAINER_UNKNOWN { // its creation was never acknowledged
		return s.discard(c)
	}
	s.register(c)
	if c.state() == cri.ContainerState_CONTAINER_EXITED {
		close(c.ended)
		return s.release(c)
	}
	if c.process = s.runner.Adopt(c.id, c.runDir); c.process == nil {
		if stdio.Started(c.runDir) { // its last output may be waiting
			streams, _ := stdio.Resume(s.streamsOf(c), c.options)
			streams.Close()
		} else if c.state() == cri.ContainerState_CONTAINER_CREATED && c.pod.alive() {
			return nil
		}
		s.finish(c, outcomeOf(oci.Unknown, c.cgroup.OOMKilled()))
		return nil
	}
	c.streams, err = stdio.Resume(s.streamsOf(c), c.options)
	if c.state() == cri.ContainerState_CONTAINER_CREATED { // the daemon died as it started
		err = errors.Join(err, c.update(func(st *cri.ContainerStatus) {
			st.State, st.StartedAt = cri.ContainerState_CONTAINER_RUNNING, time.Now().UnixNano()
		}))
	}
	go s.watch(c)
	return err
}
