//go:build linux

package stats

import (
	"maps"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	api "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
)

// series writes metrics that share their labels. A figure that is missing is left out.
type series struct {
	out    chan<- prometheus.Metric
	labels prometheus.Labels
}

func (s series) with(more prometheus.Labels) series {
	maps.Copy(more, s.labels)
	return series{s.out, more}
}

func (s series) metric(name, help string, kind prometheus.ValueType, value float64) prometheus.Metric {
	return prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, s.labels), kind, value)
}

func (s series) gauge(name, help string, value *uint64) {
	if value != nil {
		s.out <- s.metric(name, help, prometheus.GaugeValue, float64(*value))
	}
}

func (s series) counter(name, help string, value *uint64) {
	if value != nil {
		s.out <- s.metric(name, help, prometheus.CounterValue, float64(*value))
	}
}

// usage gives the time of each reading, from which metrics-server works out rates.
func (s series) usage(level string, cpu *api.CPUStats, memory *api.MemoryStats) {
	if cpu != nil {
		s.out <- prometheus.NewMetricWithTimestamp(cpu.Time.Time,
			s.metric(level+"_cpu_usage_seconds_total", "CPU time used, in core-seconds.", prometheus.CounterValue, float64(*cpu.UsageCoreNanoSeconds)/1e9))
	}
	if memory != nil && memory.WorkingSetBytes != nil {
		s.out <- prometheus.NewMetricWithTimestamp(memory.Time.Time,
			s.metric(level+"_memory_working_set_bytes", "Memory in use that can't readily be reclaimed.", prometheus.GaugeValue, float64(*memory.WorkingSetBytes)))
	}
}

func (s series) started(c api.ContainerStats) {
	s.gauge("container_start_time_seconds", "When the container started, in seconds since 1970.", new(uint64(c.StartTime.Unix())))
}

// eachPod visits each name once: a deleted pod may still be stopping when its name is reused.
func eachPod(summary *api.Summary, out chan<- prometheus.Metric, visit func(series, api.PodStats)) {
	seen := map[[2]string]bool{}
	for _, pod := range summary.Pods {
		if name := [2]string{pod.PodRef.Namespace, pod.PodRef.Name}; !seen[name] {
			seen[name] = true
			visit(series{out, prometheus.Labels{"namespace": name[0], "pod": name[1]}}, pod)
		}
	}
}

// Resource presents a summary as the metrics that metrics-server reads from /metrics/resource.
func Resource(summary *api.Summary) prometheus.Collector {
	return prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		series{out: out}.usage("node", summary.Node.CPU, summary.Node.Memory)
		eachPod(summary, out, func(s series, pod api.PodStats) {
			s.usage("pod", pod.CPU, pod.Memory)
			for _, c := range pod.Containers {
				own := s.with(prometheus.Labels{"container": c.Name})
				own.usage("container", c.CPU, c.Memory)
				own.started(c)
			}
		})
	})
}

// CAdvisor presents a summary under cAdvisor's names, which dashboards use. A pod as a whole has no container label.
func CAdvisor(summary *api.Summary, pods []Pod, capacity corev1.ResourceList) prometheus.Collector {
	byUID := map[string]Pod{}
	for _, pod := range pods {
		byUID[string(pod.UID)] = pod
	}
	return prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		machine := series{out: out}
		machine.gauge("machine_cpu_cores", "The node's cores.", new(uint64(capacity.Cpu().Value())))
		machine.gauge("machine_memory_bytes", "The node's memory.", new(uint64(capacity.Memory().Value())))
		machine.with(prometheus.Labels{"id": "/"}).cgroup(summary.Node.CPU, summary.Node.Memory)
		eachPod(summary, out, func(s series, usage api.PodStats) {
			pod := byUID[usage.PodRef.UID]
			whole := s.with(prometheus.Labels{"id": pod.Cgroup})
			whole.cgroup(usage.CPU, usage.Memory)
			if usage.Network != nil && !pod.Spec.HostNetwork {
				whole.with(prometheus.Labels{"interface": usage.Network.Name}).traffic(usage.Network.InterfaceStats)
			}
			for _, c := range usage.Containers {
				image, id := pod.container(c.Name)
				own := s.with(prometheus.Labels{"container": c.Name, "image": image, "name": id, "id": pod.Cgroup + "/" + id})
				own.cgroup(c.CPU, c.Memory)
				own.started(c)
				own.gauge("container_fs_usage_bytes", "Size of the container's writable layer.", c.Rootfs.UsedBytes)
				own.gauge("container_spec_memory_limit_bytes", "The container's memory limit, or 0.", new(pod.memoryLimit(c.Name)))
			}
		})
	})
}

func (s series) cgroup(cpu *api.CPUStats, memory *api.MemoryStats) {
	if s.usage("container", cpu, memory); memory != nil {
		s.gauge("container_memory_usage_bytes", "Memory in use, with caches.", memory.UsageBytes)
		s.gauge("container_memory_rss", "Memory in use that no file backs.", memory.RSSBytes)
	}
}

func (s series) traffic(link api.InterfaceStats) {
	s.counter("container_network_receive_bytes_total", "Bytes received.", link.RxBytes)
	s.counter("container_network_receive_errors_total", "Errors in receiving.", link.RxErrors)
	s.counter("container_network_transmit_bytes_total", "Bytes sent.", link.TxBytes)
	s.counter("container_network_transmit_errors_total", "Errors in sending.", link.TxErrors)
}

// Claims writes how full each claim is, once however many pods share it.
func Claims(out chan<- prometheus.Metric, volumes []api.VolumeStats) {
	seen := map[api.PVCReference]bool{}
	for _, v := range volumes {
		if v.PVCRef == nil || seen[*v.PVCRef] {
			continue
		}
		seen[*v.PVCRef] = true
		s := series{out, prometheus.Labels{"namespace": v.PVCRef.Namespace, "persistentvolumeclaim": v.PVCRef.Name}}
		s.gauge("kubelet_volume_stats_capacity_bytes", "The volume's size.", v.CapacityBytes)
		s.gauge("kubelet_volume_stats_used_bytes", "Bytes in use on the volume.", v.UsedBytes)
		s.gauge("kubelet_volume_stats_available_bytes", "Bytes free on the volume.", v.AvailableBytes)
		s.gauge("kubelet_volume_stats_inodes", "The volume's inodes.", v.Inodes)
		s.gauge("kubelet_volume_stats_inodes_used", "Inodes in use on the volume.", v.InodesUsed)
		s.gauge("kubelet_volume_stats_inodes_free", "Inodes free on the volume.", v.InodesFree)
	}
}
