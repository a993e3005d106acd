//go:build linux

package agent

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	corev1 "k8s.io/api/core/v1"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/node/agent/lifecycle"
	"proa.dev/proa/internal/node/agent/server"
	"proa.dev/proa/internal/node/agent/stats"
	"proa.dev/proa/internal/node/agent/translate"
)

// measureTimeout keeps a driver that hangs from failing a whole scrape.
const measureTimeout = 5 * time.Second

// metrics are the agent's own, under the names that dashboards expect of a kubelet.
type metrics struct {
	registry      *prometheus.Registry
	podStart      prometheus.Histogram
	evictions     prometheus.Counter
	exits, probes *prometheus.CounterVec
	// Pods with a user namespace whose sandbox was asked for, and the starts that then failed.
	userNamespaced, userNamespacedErrors prometheus.Counter
}

func newMetrics(a *agent) *metrics {
	m := &metrics{
		registry: prometheus.NewRegistry(),
		podStart: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "kubelet_pod_start_duration_seconds", Help: "Time from first seeing a pod to its running.",
			Buckets: prometheus.ExponentialBuckets(0.025, 2, 16),
		}),
		evictions:      prometheus.NewCounter(prometheus.CounterOpts{Name: "kubelet_evictions", Help: "Pods that the node has evicted."}),
		userNamespaced: prometheus.NewCounter(prometheus.CounterOpts{Name: "kubelet_started_user_namespaced_pods_total", Help: "Starts of pods with a user namespace."}),
		userNamespacedErrors: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "kubelet_started_user_namespaced_pods_errors_total", Help: "Failures to start the sandbox or a container of such a pod.",
		}),
		exits: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "kubelet_terminated_containers_total", Help: "Containers that have ended."},
			[]string{"container_type", "exit_code", "reason"}),
		probes: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "prober_probe_total", Help: "Probes, by result."},
			[]string{"probe_type", "result", "container", "pod", "namespace", "pod_uid"}),
	}
	m.registry.MustRegister(m.podStart, m.evictions, m.exits, m.userNamespaced, m.userNamespacedErrors,
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "kubelet_running_pods", Help: "Pods that have a sandbox and haven't ended."},
			func() float64 { return float64(len(a.livePods())) }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "kubelet_node_name", Help: "The node's name.", ConstLabels: prometheus.Labels{"node": a.Name}},
			func() float64 { return 1 }))
	return m
}

// countUserNamespace counts a start or, given its error, a failure, if the pod has a user namespace.
func (m *metrics) countUserNamespace(pod *corev1.Pod, failure error) {
	switch {
	case ptr.Deref(pod.Spec.HostUsers, true):
	case failure == nil:
		m.userNamespaced.Inc()
	default:
		m.userNamespacedErrors.Inc()
	}
}

func (m *metrics) countExit(pod *corev1.Pod, name string, run *lifecycle.Run) {
	for c, role := range lifecycle.Containers(pod) {
		if c.Name != name {
			continue
		}
		kind := "init_container"
		switch role {
		case lifecycle.App:
			kind = "container"
		case lifecycle.Ephemeral:
			kind = "ephemeral_container"
		}
		m.exits.WithLabelValues(kind, strconv.Itoa(int(run.ExitCode)), run.Reason).Inc()
	}
}

func (a *agent) measuredPods() (pods []stats.Pod) {
	for _, w := range a.allWorkers() {
		shown := w.shown.Load()
		pods = append(pods, stats.Pod{
			Pod: shown.Pod, SandboxID: shown.SandboxID, LogDir: w.logDir, VolumeDir: w.volumeSet.Dir,
			Cgroup: translate.Pod{Pod: shown.Pod, Node: translate.Node{SystemdCgroup: a.systemdCgroup}}.Cgroup(),
		})
	}
	return pods
}

func (a *agent) serveSummary(w http.ResponseWriter, r *http.Request) {
	brief, _ := strconv.ParseBool(r.URL.Query().Get("only_cpu_and_memory"))
	server.JSON(func(ctx context.Context) (*statsapi.Summary, error) {
		summary, err := a.stats.Summary(ctx, a.measuredPods(), !brief)
		if err != nil || brief {
			return summary, err
		}
		volumes := a.measureVolumes(ctx)
		for i := range summary.Pods {
			pod := &summary.Pods[i]
			pod.VolumeStats = append(pod.VolumeStats, volumes[pod.PodRef.UID]...)
		}
		return summary, nil
	}).ServeHTTP(w, r)
}

// measureVolumes returns how full the volumes that have a file system of their own are, by pod UID.
func (a *agent) measureVolumes(ctx context.Context) map[string][]statsapi.VolumeStats {
	ctx, cancel := context.WithTimeout(ctx, measureTimeout)
	defer cancel()
	byPod := map[string][]statsapi.VolumeStats{}
	for _, w := range a.allWorkers() {
		byPod[string(w.ref.UID)] = w.volumeSet.Measure(ctx, w.ref.Namespace)
	}
	return byPod
}

func (a *agent) serveMetrics(w http.ResponseWriter, r *http.Request) {
	var volumes []statsapi.VolumeStats
	for _, own := range a.measureVolumes(r.Context()) {
		volumes = append(volumes, own...)
	}
	claims := prometheus.CollectorFunc(func(out chan<- prometheus.Metric) { stats.Claims(out, volumes) })
	promhttp.HandlerFor(prometheus.Gatherers{a.metrics.registry, gather(claims)}, promhttp.HandlerOpts{}).ServeHTTP(w, r)
}

func (a *agent) cadvisor(summary *statsapi.Summary, pods []stats.Pod) prometheus.Collector {
	return stats.CAdvisor(summary, pods, a.machine.capacity)
}

// usageHandler measures the node and its pods afresh for each request.
func (a *agent) usageHandler(present func(*statsapi.Summary, []stats.Pod) prometheus.Collector) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		pods := a.measuredPods()
		summary, err := a.stats.Summary(r.Context(), pods, false)
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		promhttp.HandlerFor(gather(present(summary, pods)), promhttp.HandlerOpts{}).ServeHTTP(w, r)
	}
}

// gather registers c as unchecked, since the labels of its metrics differ from one to the next.
func gather(c prometheus.Collector) prometheus.Gatherer {
	registry := prometheus.NewRegistry()
	registry.MustRegister(unchecked{c})
	return registry
}

type unchecked struct{ prometheus.Collector }

func (unchecked) Describe(chan<- *prometheus.Desc) {}
