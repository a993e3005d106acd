//go:build linux

package agent

import (
	"context"
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"proa.dev/proa/internal/node/agent/server"
	"proa.dev/proa/internal/node/agent/stats"
)

func (a *agent) newServer() *server.Server {
	var systemLogs string
	if a.ServeSystemLogs {
		systemLogs = "/var/log"
	}
	return &server.Server{
		PodLogDir: a.LogDir, SystemLogDir: systemLogs,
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
			"GET /metrics":          http.HandlerFunc(a.serveMetrics),
			"GET /metrics/cadvisor": a.usageHandler(a.cadvisor),
			"GET /metrics/probes":   promhttp.HandlerFor(gather(a.metrics.probes), promhttp.HandlerOpts{}),
			"GET /metrics/resource": a.usageHandler(func(s *statsapi.Summary, _ []stats.Pod) prometheus.Collector { return stats.Resource(s) }),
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
		"containerLogMaxSize": a.LogMaxSize, "containerLogMaxFiles": a.LogMaxFiles, "enableSystemLogHandler": a.ServeSystemLogs,
		"shutdownGracePeriod": a.ShutdownGrace.String(), "shutdownGracePeriodCriticalPods": a.ShutdownGraceCritical.String(),
	}
	if a.ClusterDNS.IsValid() {
		config["clusterDNS"] = []string{a.ClusterDNS.String()}
	}
	return map[string]any{"kubeletconfig": config}, nil
}
