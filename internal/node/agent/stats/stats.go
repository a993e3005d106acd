//go:build linux

// Package stats measures what the node and its pods use, when someone asks.
package stats

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	criapi "k8s.io/cri-api/pkg/apis"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	api "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/node/agent/lifecycle"
)

// Collector measures one node.
type Collector struct {
	name, dir string
	runtime   criapi.RuntimeService
	images    criapi.ImageManagerService

	mu      sync.Mutex
	samples map[string]sample // by container or sandbox ID; the node's is under ""
}

// sample is a reading of a CPU counter, and the rate at which it rose before.
type sample struct {
	at          time.Time
	total, rate uint64
}

// NewCollector returns a collector for the node whose folder is dir.
func NewCollector(name, dir string, runtime criapi.RuntimeService, images criapi.ImageManagerService) *Collector {
	return &Collector{name: name, dir: dir, runtime: runtime, images: images, samples: map[string]sample{}}
}

// Pod is a pod, and where its files are.
type Pod struct {
	*corev1.Pod
	SandboxID string
	Cgroup    string
	LogDir    string
	VolumeDir func(name string) string
}

func (p Pod) statuses() []corev1.ContainerStatus {
	return slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses, p.Status.EphemeralContainerStatuses)
}

// container returns the image and the runtime's ID of a container's current run.
func (p Pod) container(name string) (image, id string) {
	for _, status := range p.statuses() {
		if status.Name == name {
			_, id, _ = strings.Cut(status.ContainerID, "://")
			return status.Image, id
		}
	}
	return "", ""
}

func (p Pod) memoryLimit(container string) uint64 {
	return uint64(lifecycle.Find(p.Pod, container).Resources.Limits.Memory().Value())
}

// Summary measures the node and those of pods that run. Walking their files is the slow part, and is optional.
func (c *Collector) Summary(ctx context.Context, pods []Pod, files bool) (*api.Summary, error) {
	node, err := c.Node(ctx)
	if err != nil {
		return nil, err
	}
	all, err := c.runtime.ListPodSandboxStats(ctx, &cri.PodSandboxStatsFilter{})
	if err != nil {
		return nil, err
	}
	bySandbox := map[string]*cri.LinuxPodSandboxStats{}
	for _, s := range all {
		bySandbox[s.GetAttributes().GetId()] = s.Linux
	}
	summary := &api.Summary{Node: *node, Pods: []api.PodStats{}}
	for _, pod := range pods {
		if usage := bySandbox[pod.SandboxID]; usage != nil {
			measured := c.pod(pod, usage)
			if files {
				addFiles(&measured, pod, *node.Fs)
			}
			summary.Pods = append(summary.Pods, measured)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.samples, func(_ string, s sample) bool { return time.Since(s.at) > 10*time.Minute })
	return summary, nil
}

func (c *Collector) pod(pod Pod, usage *cri.LinuxPodSandboxStats) api.PodStats {
	started := ptr.Deref(pod.Status.StartTime, pod.CreationTimestamp)
	out := api.PodStats{
		PodRef:    api.PodReference{Name: pod.Name, Namespace: pod.Namespace, UID: string(pod.UID)},
		StartTime: started, CPU: c.cpu(pod.SandboxID, started.Time, usage.Cpu), Memory: memory(usage.Memory),
		ProcessStats: &api.ProcessStats{ProcessCount: value(usage.GetProcess().GetProcessCount())},
	}
	if link := usage.GetNetwork().GetDefaultInterface(); link != nil {
		counts := api.InterfaceStats{Name: link.Name, RxBytes: value(link.RxBytes), RxErrors: value(link.RxErrors), TxBytes: value(link.TxBytes), TxErrors: value(link.TxErrors)}
		out.Network = &api.NetworkStats{Time: metav1.Now(), InterfaceStats: counts, Interfaces: []api.InterfaceStats{counts}}
	}
	for _, status := range pod.statuses() {
		for _, s := range usage.Containers {
			meta := s.GetAttributes().GetMetadata()
			if running := status.State.Running; running != nil && meta.GetName() == status.Name && int32(meta.GetAttempt()) == status.RestartCount {
				out.Containers = append(out.Containers, api.ContainerStats{
					Name: status.Name, StartTime: running.StartedAt,
					CPU: c.cpu(s.Attributes.Id, running.StartedAt.Time, s.Cpu), Memory: memory(s.Memory),
					Rootfs: &api.FsStats{Time: metav1.Now(), UsedBytes: value(s.WritableLayer.GetUsedBytes()), InodesUsed: value(s.WritableLayer.GetInodesUsed())},
				})
			}
		}
	}
	return out
}

func (c *Collector) cpu(id string, started time.Time, usage *cri.CpuUsage) *api.CPUStats {
	if usage.GetUsageCoreNanoSeconds() == nil {
		return nil
	}
	return c.rate(id, started, time.Unix(0, usage.Timestamp), usage.UsageCoreNanoSeconds.Value)
}

// rate turns a counter of CPU time into the cores used since the last reading or, at first, since the start.
func (c *Collector) rate(id string, started, now time.Time, total uint64) *api.CPUStats {
	c.mu.Lock()
	defer c.mu.Unlock()
	last, seen := c.samples[id]
	if !seen || total < last.total {
		last = sample{at: started}
	}
	// A shorter interval would show mostly noise.
	if elapsed := now.Sub(last.at); elapsed >= time.Second || !seen && elapsed > 0 {
		last = sample{now, total, uint64(float64(total-last.total) / elapsed.Seconds())}
		c.samples[id] = last
	}
	return &api.CPUStats{Time: metav1.NewTime(now), UsageCoreNanoSeconds: &total, UsageNanoCores: &last.rate}
}

func memory(usage *cri.MemoryUsage) *api.MemoryStats {
	if usage == nil {
		return nil
	}
	return &api.MemoryStats{
		Time: metav1.NewTime(time.Unix(0, usage.Timestamp)), AvailableBytes: value(usage.AvailableBytes),
		UsageBytes: value(usage.UsageBytes), WorkingSetBytes: value(usage.WorkingSetBytes), RSSBytes: value(usage.RssBytes),
		PageFaults: value(usage.PageFaults), MajorPageFaults: value(usage.MajorPageFaults),
	}
}

func value(v *cri.UInt64Value) *uint64 {
	if v == nil {
		return nil
	}
	return &v.Value
}
