//go:build linux

package runtime

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"proa.dev/proa/internal/node/runtime/oci"
	"proa.dev/proa/internal/node/runtime/spec"
)

// An outcome is how a container ended.
type outcome struct {
	code            int
	reason, message string
}

func outcomeOf(code int, oomKilled bool) outcome {
	switch {
	case code == 0:
		return outcome{code, "Completed", ""}
	case oomKilled && code == oci.Unknown:
		return outcome{128 + int(unix.SIGKILL), "OOMKilled", ""}
	case oomKilled:
		return outcome{code, "OOMKilled", ""}
	case code == oci.Unknown:
		return outcome{255, "Unknown", "the node or its runtime restarted, and the container's exit code was lost"}
	}
	return outcome{code, "Error", ""}
}

// watch waits for a running container to exit. Its log is whole before anyone hears of that.
func (s *service) watch(c *container) {
	code := c.process.Wait()
	s.warn("kill what a container left running", c.id, c.cgroup.Kill()) // possible if it shares a PID namespace
	c.streams.Close()
	c.lock.Lock()
	defer c.lock.Unlock()
	s.finish(c, outcomeOf(code, c.cgroup.OOMKilled()))
}

// finish announces a container's end, and only then does the slow part. The caller holds the container's lock.
func (s *service) finish(c *container, o outcome) {
	err := c.update(func(st *cri.ContainerStatus) {
		st.State, st.FinishedAt = cri.ContainerState_CONTAINER_EXITED, time.Now().UnixNano()
		st.ExitCode, st.Reason, st.Message = int32(o.code), o.reason, o.message
	})
	s.warn("record that a container exited", c.id, err)
	s.announce(c.pod, c.id, cri.ContainerEventType_CONTAINER_STOPPED_EVENT)
	s.warn("clean up after a container", c.id, s.release(c))
	close(c.ended)
}

// release frees all that a container holds, but for its record and writable layer.
func (s *service) release(c *container) error {
	if c.released {
		return nil
	}
	err := errors.Join(c.cgroup.Kill(), c.cgroup.Remove(), s.runner.Forget(c.id), c.removeRunning())
	if err == nil {
		err = s.images.Release(c.id)
	}
	c.released = err == nil
	return err
}

func (s *service) StopContainer(ctx context.Context, req *cri.StopContainerRequest) (*cri.StopContainerResponse, error) {
	c, err := s.container(req.ContainerId)
	if err == nil {
		err = s.stopContainer(ctx, c, seconds(req.Timeout))
	}
	return &cri.StopContainerResponse{}, unlessNotFound(err)
}

// seconds converts a client's time limit, which may be absurd, without overflow.
func seconds(n int64) time.Duration { return time.Duration(min(max(n, 0), 1<<32)) * time.Second }

// killPatience is how long a killed process may take to die. One that waits on a dead NFS server never does.
const killPatience = time.Minute

// stopContainer sends the stop signal, and SIGKILL when the grace period is over.
func (s *service) stopContainer(ctx context.Context, c *container, grace time.Duration) error {
	c.lock.Lock()
	if c.state() == cri.ContainerState_CONTAINER_CREATED {
		s.finish(c, outcome{128, "StartError", "the container was stopped before it started"})
	}
	if c.state() == cri.ContainerState_CONTAINER_EXITED {
		defer c.lock.Unlock()
		return s.release(c) // in case that failed before
	}
	c.lock.Unlock()
	ends := func(signal unix.Signal, within time.Duration) bool {
		c.process.Signal(signal)
		select {
		case <-c.ended:
			return true
		case <-ctx.Done():
		case <-time.After(within):
		}
		return false
	}
	if grace > 0 && ends(spec.SignalNumber(c.status.Load().StopSignal), grace) || ctx.Err() == nil && ends(unix.SIGKILL, killPatience) {
		return nil
	}
	if ctx.Err() != nil {
		return status.FromContextError(ctx.Err()).Err()
	}
	return fmt.Errorf("container %s still runs %v after SIGKILL; process %d may be waiting for a volume", c.id, killPatience, c.process.Pid)
}

func (s *service) RemoveContainer(_ context.Context, req *cri.RemoveContainerRequest) (*cri.RemoveContainerResponse, error) {
	c, err := s.container(req.ContainerId)
	if err == nil {
		err = s.removeContainer(c)
	}
	return &cri.RemoveContainerResponse{}, unlessNotFound(err)
}

func (s *service) removeContainer(c *container) error {
	if err := s.stopContainer(context.Background(), c, 0); err != nil {
		return err
	}
	c.lock.Lock()
	defer c.lock.Unlock()
	if err := s.discard(c); err != nil {
		return err
	}
	s.announce(c.pod, c.id, cri.ContainerEventType_CONTAINER_DELETED_EVENT)
	return nil
}

// discard deletes a container that is not running. Its log is the agent's to delete.
func (s *service) discard(c *container) error {
	if err := s.release(c); err != nil {
		return err
	}
	if err := os.RemoveAll(c.dir); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.containers, c.id)
	if name := containerName(c.pod, c.status.Load().Metadata); s.names[name] == c.id {
		delete(s.names, name)
	}
	c.pod.containers = slices.DeleteFunc(slices.Clone(c.pod.containers), func(other *container) bool { return other == c })
	return nil
}
