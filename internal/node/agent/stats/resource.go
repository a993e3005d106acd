//go:build linux

package stats

import (
	"github.com/prometheus/client_golang/prometheus"
	api "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
)

// Resource presents a summary as the metrics that metrics-server reads from /metrics/resource.
func Resource(summary *api.Summary) prometheus.Collector {
	return prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		usage := func(level string, labels prometheus.Labels, cpu *api.CPUStats, memory *api.MemoryStats) {
			if cpu != nil {
				desc := prometheus.NewDesc(level+"_cpu_usage_seconds_total", "CPU time used, in core-seconds.", nil, labels)
				out <- prometheus.NewMetricWithTimestamp(cpu.Time.Time, prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(*cpu.UsageCoreNanoSeconds)/1e9))
			}
			if memory != nil && memory.WorkingSetBytes != nil {
				desc := prometheus.NewDesc(level+"_memory_working_set_bytes", "Memory in use that can't readily be reclaimed.", nil, labels)
				out <- prometheus.NewMetricWithTimestamp(memory.Time.Time, prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(*memory.WorkingSetBytes)))
			}
		}
		usage("node", nil, summary.Node.CPU, summary.Node.Memory)
		seen := map[[2]string]bool{} // a deleted pod may still be stopping when its name is reused
		for _, pod := range summary.Pods {
			name := [2]string{pod.PodRef.Namespace, pod.PodRef.Name}
			if seen[name] {
				continue
			}
			seen[name] = true
			usage("pod", prometheus.Labels{"namespace": name[0], "pod": name[1]}, pod.CPU, pod.Memory)
			for _, c := range pod.Containers {
				labels := prometheus.Labels{"namespace": name[0], "pod": name[1], "container": c.Name}
				usage("container", labels, c.CPU, c.Memory)
				desc := prometheus.NewDesc("container_start_time_seconds", "When the container started, in seconds since 1970.", nil, labels)
				out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(c.StartTime.Unix()))
			}
		}
	})
}
