//go:build linux

package runtime

import (
	"context"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"proa.dev/proa/internal/node/runtime/image"
	"proa.dev/proa/internal/node/runtime/mounts"
)

// A cpuRate turns a counter into cores in use, between one request and the next. Nothing samples in the background.
type cpuRate struct {
	mu   sync.Mutex
	last *cri.CpuUsage
}

func (r *cpuRate) fill(now *cri.CpuUsage) *cri.CpuUsage {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.last != nil {
		elapsed := time.Duration(now.Timestamp - r.last.Timestamp)
		if elapsed < time.Second { // too short to mean much
			now.UsageNanoCores = r.last.UsageNanoCores
			return now
		}
		used := float64(now.UsageCoreNanoSeconds.Value) - float64(r.last.UsageCoreNanoSeconds.Value)
		now.UsageNanoCores = &cri.UInt64Value{Value: uint64(max(used, 0) / elapsed.Seconds())}
	}
	r.last = now
	return now
}

// A diskUsage remembers a folder's size for a hundred times as long as measuring it took, which bounds the cost.
type diskUsage struct {
	mu      sync.Mutex
	last    *cri.FilesystemUsage
	expires time.Time
}

func (d *diskUsage) of(dir, filesystem string) *cri.FilesystemUsage {
	d.mu.Lock()
	defer d.mu.Unlock()
	if start := time.Now(); !start.Before(d.expires) {
		usage := image.Measure(dir)
		d.expires = start.Add(min(100*time.Since(start), 5*time.Minute))
		d.last = &cri.FilesystemUsage{
			Timestamp: start.UnixNano(), FsId: &cri.FilesystemIdentifier{Mountpoint: filesystem},
			UsedBytes: &cri.UInt64Value{Value: uint64(usage.Bytes)}, InodesUsed: &cri.UInt64Value{Value: uint64(usage.Inodes)},
		}
	}
	return d.last
}

// containerStats gives only the disk use of a container that is not running.
func (s *service) containerStats(c *container) *cri.ContainerStats {
	st := c.status.Load()
	stats := &cri.ContainerStats{
		Attributes:    &cri.ContainerAttributes{Id: c.id, Metadata: st.Metadata, Labels: st.Labels, Annotations: st.Annotations},
		WritableLayer: c.disk.of(c.writableLayer(), s.config.Dir),
	}
	if st.State != cri.ContainerState_CONTAINER_RUNNING {
		return stats
	}
	if usage, err := c.cgroup.Usage(); err == nil { // or it has just exited
		stats.Cpu, stats.Memory, stats.Swap, stats.Io = c.cpu.fill(usage.CPU), usage.Memory, usage.Swap, usage.IO
	}
	return stats
}

func (s *service) runningStats(containers []*container) (stats []*cri.ContainerStats) {
	for _, c := range containers {
		if c.state() == cri.ContainerState_CONTAINER_RUNNING {
			stats = append(stats, s.containerStats(c))
		}
	}
	return stats
}

func (s *service) podStats(p *pod) (*cri.PodSandboxStats, error) {
	if !p.ready() {
		return nil, notReady(p)
	}
	usage, err := s.cgroups.Group(p.cgroup).Usage()
	if err != nil {
		return nil, err
	}
	stats := &cri.LinuxPodSandboxStats{
		Cpu: p.cpu.fill(usage.CPU), Memory: usage.Memory, Process: usage.Processes, Io: usage.IO, Containers: s.runningStats(s.containersOf(p)),
	}
	if !p.hostNetwork() {
		if stats.Network, err = networkUsage(p); err != nil {
			return nil, err
		}
	}
	attributes := &cri.PodSandboxAttributes{Id: p.id, Metadata: p.config.Metadata, Labels: p.config.Labels, Annotations: p.config.Annotations}
	return &cri.PodSandboxStats{Attributes: attributes, Linux: stats}, nil
}

func networkUsage(p *pod) (*cri.NetworkUsage, error) {
	var links []netlink.Link
	err := mounts.InNamespaces([]string{p.mounts.Path(netNS)}, func() (err error) {
		links, err = netlink.LinkList()
		return err
	})
	usage := &cri.NetworkUsage{Timestamp: time.Now().UnixNano()}
	for _, link := range links {
		name, counters := link.Attrs().Name, link.Attrs().Statistics
		if name == "lo" || counters == nil {
			continue
		}
		one := &cri.NetworkInterfaceUsage{
			Name: name, RxBytes: &cri.UInt64Value{Value: counters.RxBytes}, RxErrors: &cri.UInt64Value{Value: counters.RxErrors},
			TxBytes: &cri.UInt64Value{Value: counters.TxBytes}, TxErrors: &cri.UInt64Value{Value: counters.TxErrors},
		}
		if name == "eth0" {
			usage.DefaultInterface = one
		} else {
			usage.Interfaces = append(usage.Interfaces, one)
		}
	}
	return usage, err
}

func (s *service) ContainerStats(_ context.Context, req *cri.ContainerStatsRequest) (*cri.ContainerStatsResponse, error) {
	c, err := s.container(req.ContainerId)
	if err != nil {
		return nil, err
	}
	return &cri.ContainerStatsResponse{Stats: s.containerStats(c)}, nil
}

func (s *service) PodSandboxStats(_ context.Context, req *cri.PodSandboxStatsRequest) (*cri.PodSandboxStatsResponse, error) {
	p, err := s.pod(req.PodSandboxId)
	if err != nil {
		return nil, err
	}
	stats, err := s.podStats(p)
	return &cri.PodSandboxStatsResponse{Stats: stats}, err
}

func (s *service) listContainerStats(f *cri.ContainerStatsFilter) []*cri.ContainerStats {
	return s.runningStats(s.selectContainers(f.GetId(), f.GetPodSandboxId(), f.GetLabelSelector()))
}

func (s *service) listPodStats(f *cri.PodSandboxStatsFilter) (all []*cri.PodSandboxStats) {
	for _, p := range s.selectPods(f.GetId(), f.GetLabelSelector()) {
		if stats, err := s.podStats(p); err == nil {
			all = append(all, stats)
		} else if p.ready() {
			s.warn("measure a sandbox", p.id, err)
		}
	}
	return all
}

func (s *service) ListContainerStats(_ context.Context, req *cri.ListContainerStatsRequest) (*cri.ListContainerStatsResponse, error) {
	return &cri.ListContainerStatsResponse{Stats: s.listContainerStats(req.Filter)}, nil
}

func (s *service) ListPodSandboxStats(_ context.Context, req *cri.ListPodSandboxStatsRequest) (*cri.ListPodSandboxStatsResponse, error) {
	return &cri.ListPodSandboxStatsResponse{Stats: s.listPodStats(req.Filter)}, nil
}

func (s *service) StreamContainerStats(req *cri.StreamContainerStatsRequest, stream cri.RuntimeService_StreamContainerStatsServer) error {
	return inBatches(s.listContainerStats(req.Filter), func(batch []*cri.ContainerStats) error {
		return stream.Send(&cri.StreamContainerStatsResponse{ContainerStats: batch})
	})
}

func (s *service) StreamPodSandboxStats(req *cri.StreamPodSandboxStatsRequest, stream cri.RuntimeService_StreamPodSandboxStatsServer) error {
	return inBatches(s.listPodStats(req.Filter), func(batch []*cri.PodSandboxStats) error {
		return stream.Send(&cri.StreamPodSandboxStatsResponse{PodSandboxStats: batch})
	})
}
