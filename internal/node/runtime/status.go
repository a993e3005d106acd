//go:build linux

package runtime

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// eventBacklog is how far a subscriber may fall behind. Then its stream fails, so that it knows to list again.
const eventBacklog = 4096

// announce tells subscribers that a container or sandbox has changed. An event carries the state of the whole pod.
func (s *service) announce(p *pod, id string, kind cri.ContainerEventType) {
	s.mu.Lock() // the state is read under the lock too, so a later event never shows an earlier state
	defer s.mu.Unlock()
	event := &cri.ContainerEventResponse{
		ContainerId: id, ContainerEventType: kind, CreatedAt: time.Now().UnixNano(),
		PodSandboxStatus: p.status.Load(), ContainersStatuses: statusesOf(p.containers),
	}
	for subscriber := range s.subscribers {
		select {
		case subscriber <- event:
		default:
			close(subscriber)
			delete(s.subscribers, subscriber)
		}
	}
}

// GetContainerEvents sends its headers once subscribed: a client that lists after they arrive misses nothing.
func (s *service) GetContainerEvents(_ *cri.GetEventsRequest, stream cri.RuntimeService_GetContainerEventsServer) error {
	events := make(chan *cri.ContainerEventResponse, eventBacklog)
	s.mu.Lock()
	s.subscribers[events] = true
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.subscribers, events)
	}()
	for err := stream.SendHeader(nil); err == nil; {
		select {
		case event, ok := <-events:
			if !ok {
				return status.Error(codes.ResourceExhausted, "too many events went unread; list again")
			}
			err = stream.Send(event)
		case <-stream.Context().Done():
			return nil
		case <-s.shutDown:
			return status.Error(codes.Unavailable, "the runtime is shutting down")
		}
	}
	return nil // the client has gone
}

func statusesOf(containers []*container) []*cri.ContainerStatus {
	statuses := make([]*cri.ContainerStatus, len(containers))
	for i, c := range containers {
		statuses[i] = c.status.Load()
	}
	return statuses
}

func (s *service) PodSandboxStatus(_ context.Context, req *cri.PodSandboxStatusRequest) (*cri.PodSandboxStatusResponse, error) {
	p, err := s.pod(req.PodSandboxId)
	if err != nil {
		return nil, err
	}
	now := time.Now().UnixNano()
	return &cri.PodSandboxStatusResponse{Timestamp: now, Status: p.status.Load(), ContainersStatuses: statusesOf(s.containersOf(p))}, nil
}

func (s *service) ContainerStatus(_ context.Context, req *cri.ContainerStatusRequest) (*cri.ContainerStatusResponse, error) {
	c, err := s.container(req.ContainerId)
	if err != nil {
		return nil, err
	}
	resp := &cri.ContainerStatusResponse{Status: c.status.Load()}
	if req.Verbose && resp.Status.State == cri.ContainerState_CONTAINER_RUNNING {
		resp.Info = map[string]string{"info": fmt.Sprintf(`{"pid":%d,"sandboxID":%q}`, c.process.Pid, c.pod.id)} // as `crictl inspect` shows it
	}
	return resp, nil
}

func (s *service) selectPods(id string, selector map[string]string) (selected []*pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.pods {
		if strings.HasPrefix(p.id, id) && hasLabels(p.config.Labels, selector) {
			selected = append(selected, p)
		}
	}
	return selected
}

func (s *service) selectContainers(id, podID string, selector map[string]string) (selected []*container) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.containers {
		if strings.HasPrefix(c.id, id) && strings.HasPrefix(c.pod.id, podID) && hasLabels(c.status.Load().Labels, selector) {
			selected = append(selected, c)
		}
	}
	return selected
}

func hasLabels(labels, selector map[string]string) bool {
	for key, want := range selector {
		if got, ok := labels[key]; !ok || got != want {
			return false
		}
	}
	return true
}

func (s *service) listPods(filter *cri.PodSandboxFilter) (items []*cri.PodSandbox) {
	for _, p := range s.selectPods(filter.GetId(), filter.GetLabelSelector()) {
		if st := p.status.Load(); filter.GetState() == nil || filter.State.State == st.State {
			items = append(items, &cri.PodSandbox{
				Id: st.Id, Metadata: st.Metadata, State: st.State, CreatedAt: st.CreatedAt,
				Labels: st.Labels, Annotations: st.Annotations, RuntimeHandler: st.RuntimeHandler,
			})
		}
	}
	return items
}

func (s *service) listContainers(filter *cri.ContainerFilter) (items []*cri.Container) {
	for _, c := range s.selectContainers(filter.GetId(), filter.GetPodSandboxId(), filter.GetLabelSelector()) {
		if st := c.status.Load(); filter.GetState() == nil || filter.State.State == st.State {
			items = append(items, &cri.Container{
				Id: st.Id, PodSandboxId: c.pod.id, Metadata: st.Metadata, State: st.State, CreatedAt: st.CreatedAt,
				Image: st.Image, ImageRef: st.ImageRef, ImageId: st.ImageId, Labels: st.Labels, Annotations: st.Annotations,
			})
		}
	}
	return items
}

func (s *service) ListPodSandbox(_ context.Context, req *cri.ListPodSandboxRequest) (*cri.ListPodSandboxResponse, error) {
	return &cri.ListPodSandboxResponse{Items: s.listPods(req.Filter)}, nil
}

func (s *service) ListContainers(_ context.Context, req *cri.ListContainersRequest) (*cri.ListContainersResponse, error) {
	return &cri.ListContainersResponse{Containers: s.listContainers(req.Filter)}, nil
}

func (s *service) StreamPodSandboxes(req *cri.StreamPodSandboxesRequest, stream cri.RuntimeService_StreamPodSandboxesServer) error {
	return inBatches(s.listPods(req.Filter), func(batch []*cri.PodSandbox) error {
		return stream.Send(&cri.StreamPodSandboxesResponse{PodSandboxes: batch})
	})
}

func (s *service) StreamContainers(req *cri.StreamContainersRequest, stream cri.RuntimeService_StreamContainersServer) error {
	return inBatches(s.listContainers(req.Filter), func(batch []*cri.Container) error {
		return stream.Send(&cri.StreamContainersResponse{Containers: batch})
	})
}

// inBatches keeps each message small, though one item's annotations may take 256 KB.
func inBatches[T any](items []T, send func([]T) error) error {
	for batch := range slices.Chunk(items, 32) {
		if err := send(batch); err != nil {
			return err
		}
	}
	return nil
}
