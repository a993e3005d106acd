//go:build linux

package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"proa.dev/proa/internal/node/runtime/oci"
)

// A pod is a sandbox: the namespaces, files and cgroup that its containers share.
type pod struct {
	id string
	folders
	config *cri.PodSandboxConfig // as it was made
	cgroup string
	status atomic.Pointer[cri.PodSandboxStatus] // replaced, never changed

	lock    sync.RWMutex // shared to add or start a container, exclusive to change the pod
	limits  podLimits
	stopped bool // nothing of it is left running or mounted

	pauseLock sync.Mutex
	pause     *oci.Process // the first process of its shared PID namespace, if it has one

	containers []*container // guarded by the service's mu; replaced, never changed
	cpu        cpuRate
}

type podLimits struct{ Resources, Overhead *cri.LinuxContainerResources }

type podRecord struct {
	Config *cri.PodSandboxConfig
	Status *cri.PodSandboxStatus
	Limits podLimits
}

func (s *service) newPod(r podRecord) *pod {
	p := &pod{id: r.Status.Id, config: r.Config, limits: r.Limits}
	p.folders = s.foldersOf("pods", p.id, p.users() != nil)
	p.cgroup = path.Join("/", cmp.Or(r.Config.GetLinux().GetCgroupParent(), "/proa-pods/"+p.id))
	p.status.Store(r.Status)
	return p
}

func podName(m *cri.PodSandboxMetadata) string {
	return fmt.Sprintf("sandbox %d of pod %s/%s (%s)", m.GetAttempt(), m.GetNamespace(), m.GetName(), m.GetUid())
}

func (p *pod) ready() bool { return p.status.Load().State == cri.PodSandboxState_SANDBOX_READY }

// update changes a copy of the pod's status, and records it.
func (p *pod) update(change func(*cri.PodSandboxStatus)) error {
	next := proto.CloneOf(p.status.Load())
	change(next)
	defer p.status.Store(next)
	return p.save(podRecord{p.config, next, p.limits})
}

func (s *service) pod(id string) (*pod, error) { return lookUp(s, "sandbox", s.pods, id) }

func (s *service) containersOf(p *pod) []*container {
	s.mu.Lock()
	defer s.mu.Unlock()
	return p.containers
}

func (s *service) RunPodSandbox(_ context.Context, req *cri.RunPodSandboxRequest) (*cri.RunPodSandboxResponse, error) {
	config := req.GetConfig()
	if err := cmp.Or(checkHandler(req.RuntimeHandler), checkPod(config)); err != nil {
		return nil, err
	}
	s.open.RLock()
	defer s.open.RUnlock()
	if isClosed(s.shutDown) {
		return nil, status.Error(codes.Unavailable, "the runtime is shutting down")
	}
	id, err := s.reserve(podName(config.Metadata))
	if err != nil {
		return nil, err
	}
	p := s.newPod(podRecord{config, &cri.PodSandboxStatus{
		Id: id, Metadata: config.Metadata, Labels: config.Labels, Annotations: config.Annotations, RuntimeHandler: req.RuntimeHandler,
		State: cri.PodSandboxState_SANDBOX_NOTREADY, CreatedAt: time.Now().UnixNano(), Network: &cri.PodSandboxNetworkStatus{},
		Linux: &cri.LinuxPodSandboxStatus{Namespaces: &cri.Namespace{Options: config.GetLinux().GetSecurityContext().GetNamespaceOptions()}},
	}, podLimits{config.GetLinux().GetResources(), config.GetLinux().GetOverhead()}})
	if err := s.setUpPod(p); err != nil {
		if undoErr := s.tearDownPod(p); undoErr != nil { // a CNI plugin may be away; the agent removes the sandbox later
			s.addPod(p)
			return nil, errors.Join(err, undoErr)
		}
		return nil, errors.Join(err, s.forgetPod(p))
	}
	s.addPod(p)
	s.announce(p, id, cri.ContainerEventType_CONTAINER_STARTED_EVENT)
	return &cri.RunPodSandboxResponse{PodSandboxId: id}, nil
}

func (s *service) addPod(p *pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pods[p.id] = p
}

// setUpPod records the pod first, so that if the daemon dies half way, the next one knows what to undo.
func (s *service) setUpPod(p *pod) error {
	if err := p.create(p.root()); err != nil {
		return err
	}
	if err := p.save(podRecord{p.config, p.status.Load(), p.limits}); err != nil {
		return err
	}
	if err := s.podCgroups.Apply(p.id, p.cgroup, p.limits.Resources, p.limits.Overhead); err != nil {
		return err
	}
	if err := s.makeNamespaces(p); err != nil {
		return err
	}
	addresses, err := s.connect(p)
	if err != nil {
		return err
	}
	if err := p.configureNamespaces(); err != nil { // after connecting, since a sysctl may name eth0
		return err
	}
	if err := p.writeFiles(); err != nil {
		return err
	}
	return p.update(func(st *cri.PodSandboxStatus) { st.State, st.Network = cri.PodSandboxState_SANDBOX_READY, addresses })
}

// tearDownPod undoes as much of setUpPod as was done.
func (s *service) tearDownPod(p *pod) error {
	return errors.Join(s.stopPause(p), s.disconnect(p), p.removeRunning(), s.podCgroups.Release(p.id, p.cgroup))
}

func (s *service) forgetPod(p *pod) error {
	if err := os.RemoveAll(p.dir); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.pods, p.id)
	if name := podName(p.config.Metadata); s.names[name] == p.id {
		delete(s.names, name)
	}
	return nil
}

func (s *service) StopPodSandbox(_ context.Context, req *cri.StopPodSandboxRequest) (*cri.StopPodSandboxResponse, error) {
	p, err := s.pod(req.PodSandboxId)
	if err == nil {
		err = s.stopPod(p)
	}
	return &cri.StopPodSandboxResponse{}, unlessNotFound(err)
}

// stopPod kills what still runs. Giving containers their grace period first is the agent's job.
func (s *service) stopPod(p *pod) error {
	p.lock.Lock()
	defer p.lock.Unlock()
	if p.stopped {
		return nil
	}
	err := inParallel(s.containersOf(p), func(c *container) error { return s.stopContainer(context.Background(), c, 0) })
	if err != nil {
		return err
	}
	if p.ready() {
		// Even on a full disk, a pod must be able to stop.
		s.warn("record that a sandbox stopped", p.id, p.update(func(st *cri.PodSandboxStatus) {
			st.State, st.Network = cri.PodSandboxState_SANDBOX_NOTREADY, &cri.PodSandboxNetworkStatus{}
		}))
		defer s.announce(p, p.id, cri.ContainerEventType_CONTAINER_STOPPED_EVENT)
	}
	err = s.tearDownPod(p)
	p.stopped = err == nil
	return err
}

func (s *service) RemovePodSandbox(_ context.Context, req *cri.RemovePodSandboxRequest) (*cri.RemovePodSandboxResponse, error) {
	p, err := s.pod(req.PodSandboxId)
	if err != nil {
		return &cri.RemovePodSandboxResponse{}, unlessNotFound(err)
	}
	if err := s.stopPod(p); err != nil {
		return nil, err
	}
	if err := inParallel(s.containersOf(p), s.removeContainer); err != nil {
		return nil, err
	}
	if err := s.forgetPod(p); err != nil {
		return nil, err
	}
	s.announce(p, p.id, cri.ContainerEventType_CONTAINER_DELETED_EVENT)
	return &cri.RemovePodSandboxResponse{}, nil
}

func (s *service) UpdatePodSandboxResources(_ context.Context, req *cri.UpdatePodSandboxResourcesRequest) (*cri.UpdatePodSandboxResourcesResponse, error) {
	p, err := s.pod(req.PodSandboxId)
	if err != nil {
		return nil, err
	}
	p.lock.Lock()
	defer p.lock.Unlock()
	if !p.ready() {
		return nil, notReady(p)
	}
	if err := s.podCgroups.Apply(p.id, p.cgroup, req.Resources, req.Overhead); err != nil {
		return nil, err
	}
	p.limits = podLimits{req.Resources, req.Overhead}
	return &cri.UpdatePodSandboxResourcesResponse{}, p.save(podRecord{p.config, p.status.Load(), p.limits})
}

func notReady(p *pod) error {
	return status.Errorf(codes.FailedPrecondition, "sandbox %s has stopped", p.id)
}

// warn logs a failure that no caller is waiting to hear of.
func (s *service) warn(doing, id string, err error) {
	if err != nil {
		s.log.Warn("could not "+doing, "id", id, "error", err)
	}
}
