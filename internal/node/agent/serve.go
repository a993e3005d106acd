//go:build linux

package agent

import (
	"context"
	"net/http"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"proa.dev/proa/internal/node/agent/server"
	"proa.dev/proa/internal/node/agent/stats"
)

func (a *agent) newServer() *server.Server {
	return &server.Server{
		NodeName: a.Name, Certificate: a.ServingCert, ClientCA: a.ClientCA, Client: a.Client, Runtime: a.runtime, Log: a.Log,
		Pods: func() (pods []server.Pod) {
			for _, w := range a.allWorkers() {
				pods = append(pods, *w.shown.Load())
			}
			return pods
		},
		Health: func(ctx context.Context) error {
			_, err := a.runtime.Version(ctx, "v1")
			return err
		},
		More: map[string]http.Handler{
			"GET /configz":          server.JSON(a.configz),
			"GET /metrics":          promhttp.HandlerFor(a.metrics.registry, promhttp.HandlerOpts{}),
			"GET /metrics/resource": http.HandlerFunc(a.serveResourceMetrics),
			"GET /stats/summary":    http.HandlerFunc(a.serveSummary),
		},
	}
}

// configz shows the node's settings under the names that they have in a KubeletConfiguration.
func (a *agent) configz(context.Context) (map[string]any, error) {
	eviction, driver := map[string]string{}, "cgroupfs"
	for _, entry := range a.EvictionHard {
		signal, level, _ := strings.Cut(entry, "<")
		eviction[signal] = level
	}
	if a.systemdCgroup {
		driver = "systemd"
	}
	config := map[string]any{
		"address": a.Address, "port": a.Port, "maxPods": a.MaxPods, "staticPodPath": a.StaticPodDir, "podLogsDir": a.LogDir,
		"clusterDomain": a.ClusterDomain, "resolvConf": a.ResolvConf, "cgroupDriver": driver, "containerRuntimeEndpoint": a.CRIEndpoint,
		"evictionHard": eviction, "systemReserved": a.SystemReserved, "allowedUnsafeSysctls": a.AllowedUnsafeSysctls,
		"containerLogMaxSize": a.LogMaxSize, "containerLogMaxFiles": a.LogMaxFiles,
	}
	if a.ClusterDNS.IsValid() {
		config["clusterDNS"] = []string{a.ClusterDNS.String()}
	}
	return map[string]any{"kubeletconfig": config}, nil
}

func (a *agent) measuredPods() (pods []stats.Pod) {
	for _, w := range a.allWorkers() {
		shown := w.shown.Load()
		pods = append(pods, stats.Pod{Pod: shown.Pod, SandboxID: shown.SandboxID, LogDir: w.logDir, VolumeDir: w.volumeSet.Dir})
	}
	return pods
}

func (a *agent) serveSummary(w http.ResponseWriter, r *http.Request) {
	brief, _ := strconv.ParseBool(r.URL.Query().Get("only_cpu_and_memory"))
	server.JSON(func(ctx context.Context) (*statsapi.Summary, error) {
		return a.stats.Summary(ctx, a.measuredPods(), !brief)
	}).ServeHTTP(w, r)
}

func (a *agent) serveResourceMetrics(w http.ResponseWriter, r *http.Request) {
	registry := prometheus.NewRegistry()
	summary, err := a.stats.Summary(r.Context(), a.measuredPods(), false)
	if err == nil {
		err = registry.Register(stats.Resource(summary))
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, r)
}

// metrics are the agent's own, under the names that dashboards expect of a kubelet.
type metrics struct {
	registry  *prometheus.Registry
	podStart  prometheus.Histogram
	evictions prometheus.Counter
}

func newMetrics(a *agent) *metrics {
	m := &metrics{
		registry: prometheus.NewRegistry(),
		podStart: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "kubelet_pod_start_duration_seconds", Help: "Time from first seeing a pod to its running.",
			Buckets: prometheus.ExponentialBuckets(0.025, 2, 16),
		}),
		evictions: prometheus.NewCounter(prometheus.CounterOpts{Name: "kubelet_evictions", Help: "Pods that the node has evicted."}),
	}
	m.registry.MustRegister(m.podStart, m.evictions, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "kubelet_running_pods", Help: "Pods that have a sandbox and haven't ended."},
			func() float64 { return float64(len(a.livePods())) }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "kubelet_node_name", Help: "The node's name.", ConstLabels: prometheus.Labels{"node": a.Name}},
			func() float64 { return 1 }))
	return m
}
