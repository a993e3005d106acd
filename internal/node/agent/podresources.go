//go:build linux

package agent

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"proa.dev/proa/internal/node/agent/lifecycle"
)

// podResources tells monitors, such as a GPU's exporter, which container has which device.
type podResources struct {
	api.UnimplementedPodResourcesListerServer
	agent *agent
}

// servePodResources may be called only by the agent that holds the root folder, since it replaces the socket.
func (a *agent) servePodResources(ctx context.Context) error {
	path := filepath.Join(a.RootDir, "pod-resources", "kubelet.sock")
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	api.RegisterPodResourcesListerServer(server, podResources{agent: a})
	context.AfterFunc(ctx, server.Stop)
	a.running.Go(func() { _ = server.Serve(listener) }) // it returns only once stopped
	return nil
}

func (p podResources) List(context.Context, *api.ListPodResourcesRequest) (*api.ListPodResourcesResponse, error) {
	answer := &api.ListPodResourcesResponse{}
	for _, pod := range p.agent.livePods() {
		answer.PodResources = append(answer.PodResources, p.of(pod.Pod))
	}
	return answer, nil
}

func (p podResources) Get(_ context.Context, r *api.GetPodResourcesRequest) (*api.GetPodResourcesResponse, error) {
	for _, pod := range p.agent.livePods() {
		if pod.Namespace == r.PodNamespace && pod.Name == r.PodName {
			return &api.GetPodResourcesResponse{PodResources: p.of(pod.Pod)}, nil
		}
	}
	return nil, status.Errorf(codes.NotFound, "pod %s in namespace %s not found", r.PodName, r.PodNamespace)
}

func (p podResources) GetAllocatableResources(context.Context, *api.AllocatableResourcesRequest) (*api.AllocatableResourcesResponse, error) {
	return &api.AllocatableResourcesResponse{Devices: p.agent.devices.Offered()}, nil
}

func (p podResources) of(pod *corev1.Pod) *api.PodResources {
	out := &api.PodResources{Name: pod.Name, Namespace: pod.Namespace}
	for c, role := range lifecycle.Containers(pod) {
		if role == lifecycle.App || role == lifecycle.Sidecar {
			out.Containers = append(out.Containers, &api.ContainerResources{
				Name: c.Name, Devices: p.agent.devices.Granted(pod.UID, c.Name), DynamicResources: p.agent.dra.Granted(pod, c),
			})
		}
	}
	return out
}
