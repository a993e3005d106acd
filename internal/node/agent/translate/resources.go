package translate

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/kubectl/pkg/util/qos"

	"proa.dev/proa/internal/node/agent/lifecycle"
)

// The kernel's units and bounds for CPU time.
const (
	cpuPeriod     = 100_000 // µs
	minCPUQuota   = 1_000
	sharesPerCore = 1024
	minShares     = 2
	maxShares     = 262_144
)

// PodResources returns the limits of the cgroup around all of the pod's containers.
func (p Pod) PodResources() *cri.LinuxContainerResources {
	limits := resourcehelper.PodLimits(p.Pod, resourcehelper.PodResourcesOptions{})
	// The sum is no limit if any container is free of one.
	for c, role := range lifecycle.Containers(p.Pod) {
		for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
			if limit := p.limits(c)[name]; role != lifecycle.Ephemeral && limit.IsZero() {
				delete(limits, name)
			}
		}
	}
	return p.cgroupValues(resourcehelper.PodRequests(p.Pod, resourcehelper.PodResourcesOptions{}), limits)
}

// ContainerResources returns the limits of one container's cgroup.
func (p Pod) ContainerResources(c *corev1.Container) *cri.LinuxContainerResources {
	values := p.cgroupValues(c.Resources.Requests, p.limits(c))
	values.OomScoreAdj = p.oomScore(c)
	return values
}

// limits returns the container's limits, with the pod's for those that it doesn't set.
func (p Pod) limits(c *corev1.Container) corev1.ResourceList {
	if p.Spec.Resources == nil {
		return c.Resources.Limits
	}
	limits := corev1.ResourceList{}
	maps.Copy(limits, p.Spec.Resources.Limits)
	for name, limit := range c.Resources.Limits {
		if !limit.IsZero() {
			limits[name] = limit
		}
	}
	return limits
}

func (p Pod) cgroupValues(requests, limits corev1.ResourceList) *cri.LinuxContainerResources {
	values := &cri.LinuxContainerResources{
		CpuPeriod:              cpuPeriod,
		CpuShares:              min(max(requests.Cpu().MilliValue()*sharesPerCore/1000, minShares), maxShares),
		MemoryLimitInBytes:     limits.Memory().Value(),
		MemorySwapLimitInBytes: limits.Memory().Value(), // memory and swap together, so no swap
		HugepageLimits:         p.hugePageLimits(limits),
	}
	if milli := limits.Cpu().MilliValue(); milli > 0 {
		values.CpuQuota = max(milli*cpuPeriod/1000, minCPUQuota)
	}
	return values
}

// oomScore ranks the container for the kernel's OOM killer: best-effort pods go first and guaranteed ones last. In
// between, the more memory a container has asked for, the safer it is.
func (p Pod) oomScore(c *corev1.Container) int64 {
	switch class := qos.GetPodQOS(p.Pod); {
	case class == corev1.PodQOSGuaranteed, p.Spec.PriorityClassName == "system-node-critical":
		return -997
	case class == corev1.PodQOSBestEffort:
		return 1000
	}
	request := c.Resources.Requests.Memory().Value()
	if c.RestartPolicy != nil && slices.ContainsFunc(p.Spec.InitContainers, func(i corev1.Container) bool { return i.Name == c.Name }) {
		// A sidecar outlasts at least one of the containers that it serves.
		smallest := slices.MinFunc(p.Spec.Containers, func(a, b corev1.Container) int {
			return a.Resources.Requests.Memory().Cmp(*b.Resources.Requests.Memory())
		})
		request = max(request, smallest.Resources.Requests.Memory().Value())
	}
	if resourcehelper.IsPodLevelRequestsSet(p.Pod) {
		// What the pod asks for beyond its containers' sum is shared out evenly.
		sum := resourcehelper.AggregateContainerRequests(p.Pod, resourcehelper.PodResourcesOptions{})
		spare := p.Spec.Resources.Requests.Memory().Value() - sum.Memory().Value()
		request += max(spare, 0) / int64(len(p.Spec.Containers)+len(p.Spec.InitContainers))
	}
	return min(max(1000-1000*request/max(p.Node.MemoryBytes, 1), 3), 999)
}

// Envelope returns limits that both a and b fit in. A pod's cgroup has them while its containers are resized.
func Envelope(a, b *cri.LinuxContainerResources) *cri.LinuxContainerResources {
	looser := func(x, y int64) int64 {
		if x == 0 || y == 0 {
			return 0
		}
		return max(x, y)
	}
	memory := looser(a.MemoryLimitInBytes, b.MemoryLimitInBytes)
	return &cri.LinuxContainerResources{
		CpuPeriod: cpuPeriod, CpuShares: b.CpuShares, CpuQuota: looser(a.CpuQuota, b.CpuQuota),
		MemoryLimitInBytes: memory, MemorySwapLimitInBytes: memory,
	}
}
