//go:build linux

package runtime

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"proa.dev/proa/internal/node/runtime/cgroup"
	"proa.dev/proa/internal/node/runtime/oci"
	"proa.dev/proa/internal/node/runtime/stdio"
)

// A container is created, runs at most once, and exits. A restart is a new container.
type container struct {
	id  string
	pod *pod
	folders
	cgroup  cgroup.Group
	options stdio.Options
	status  atomic.Pointer[cri.ContainerStatus] // replaced, never changed
	ended   chan struct{}                       // closed once it has exited and been released

	// Set before the status says that it runs, and not changed after.
	process *oci.Process
	streams *stdio.Container

	lock     sync.Mutex // held to change the status
	released bool       // nothing of it is left running or mounted

	cpu  cpuRate
	disk diskUsage
}

type containerRecord struct {
	Pod     string
	Options stdio.Options
	Status  *cri.ContainerStatus
}

func (s *service) newContainer(p *pod, r containerRecord) *container {
	id := r.Status.Id
	c := &container{
		id: id, pod: p, options: r.Options, ended: make(chan struct{}),
		folders: s.foldersOf("containers", id, p.users() != nil), cgroup: s.cgroups.Group(path.Join(p.cgroup, id)),
	}
	c.status.Store(r.Status)
	return c
}

func containerName(p *pod, m *cri.ContainerMetadata) string {
	return fmt.Sprintf("attempt %d of container %s in sandbox %s", m.GetAttempt(), m.GetName(), p.id)
}

func (c *container) state() cri.ContainerState { return c.status.Load().State }

// update changes a copy of the container's status, and records it.
func (c *container) update(change func(*cri.ContainerStatus)) error {
	next := proto.CloneOf(c.status.Load())
	change(next)
	defer c.status.Store(next)
	err := c.save(containerRecord{c.pod.id, c.options, next})
	if err == nil && next.State == cri.ContainerState_CONTAINER_EXITED { // durable before visible
		err = c.flush()
	}
	return err
}

func (s *service) streamsOf(c *container) stdio.Place {
	return stdio.Place{ID: c.id, Dir: c.runDir, LogPath: c.status.Load().LogPath, Runner: s.runner}
}

func (s *service) container(id string) (*container, error) {
	return lookUp(s, "container", s.containers, id)
}

func (s *service) running(id string) (*container, error) {
	c, err := s.container(id)
	if err == nil && c.state() != cri.ContainerState_CONTAINER_RUNNING {
		return nil, status.Errorf(codes.FailedPrecondition, "container %s is not running", c.id)
	}
	return c, err
}

func (s *service) register(c *container) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.containers[c.id], s.names[containerName(c.pod, c.status.Load().Metadata)] = c, c.id
	c.pod.containers = append(slices.Clip(c.pod.containers), c)
}

func (s *service) StartContainer(_ context.Context, req *cri.StartContainerRequest) (*cri.StartContainerResponse, error) {
	c, err := s.container(req.ContainerId)
	if err != nil {
		return nil, err
	}
	c.lock.Lock()
	defer c.lock.Unlock()
	if c.state() != cri.ContainerState_CONTAINER_CREATED {
		return nil, status.Errorf(codes.FailedPrecondition, "container %s has already been started or stopped", c.id)
	}
	startedAt := time.Now().UnixNano()
	// A container that may have run must be known after a power cut, or one that is to run once would run again.
	// The disk works while crun does.
	flushed := make(chan error, 1)
	go func() { flushed <- errors.Join(c.pod.flushAll(), c.flushAll()) }()
	c.streams, err = stdio.Start(s.streamsOf(c), c.options, func(files oci.Stdio) (terminal *os.File, err error) {
		c.process, terminal, err = s.runner.Run(c.id, c.runDir, files)
		return terminal, err
	})
	s.warn("flush a container's record", c.id, <-flushed)
	if err != nil {
		s.finish(c, outcome{128, "StartError", err.Error()})
		return nil, err
	}
	s.warn("record that a container started", c.id, c.update(func(st *cri.ContainerStatus) {
		st.State, st.StartedAt = cri.ContainerState_CONTAINER_RUNNING, startedAt
	}))
	s.announce(c.pod, c.id, cri.ContainerEventType_CONTAINER_STARTED_EVENT)
	go s.watch(c)
	return &cri.StartContainerResponse{}, nil
}

// UpdateContainerResources changes the limits that the request sets, and keeps the others.
func (s *service) UpdateContainerResources(_ context.Context, req *cri.UpdateContainerResourcesRequest) (*cri.UpdateContainerResourcesResponse, error) {
	c, err := s.container(req.ContainerId)
	if err != nil {
		return nil, err
	}
	c.lock.Lock()
	defer c.lock.Unlock()
	if c.state() == cri.ContainerState_CONTAINER_EXITED {
		return nil, status.Errorf(codes.FailedPrecondition, "container %s has exited", c.id)
	}
	if err := c.cgroup.Limit(req.Linux); err != nil {
		return nil, err
	}
	return &cri.UpdateContainerResourcesResponse{}, c.update(func(st *cri.ContainerStatus) {
		limits := st.Resources.Linux
		if len(req.Linux.GetHugepageLimits()) > 0 {
			limits.HugepageLimits = nil // merging would append
		}
		score := limits.OomScoreAdj // a process keeps the one that it started with
		proto.Merge(limits, req.Linux)
		limits.OomScoreAdj = score
	})
}

func (s *service) ReopenContainerLog(_ context.Context, req *cri.ReopenContainerLogRequest) (*cri.ReopenContainerLogResponse, error) {
	c, err := s.running(req.ContainerId)
	if err != nil {
		return nil, err
	}
	return &cri.ReopenContainerLogResponse{}, c.streams.ReopenLog()
}
