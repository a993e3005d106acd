//go:build linux

package proxy

import (
	"cmp"
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// They need no credentials, so they are on loopback unless the user says otherwise.
const defaultMetricsAddress = "127.0.0.1:10249"

// metrics have the names that dashboards expect of kube-proxy.
type metrics struct {
	server                                    *http.Server
	duration                                  prometheus.Histogram
	lastSync                                  prometheus.Gauge
	failures, serviceChanges, endpointChanges prometheus.Counter
}

func serveMetrics(c Config) (m *metrics, err error) {
	const prefix = "kubeproxy_sync_proxy_rules_"
	registry := prometheus.NewRegistry()
	add := promauto.With(registry)
	m = &metrics{
		duration: add.NewHistogram(prometheus.HistogramOpts{
			Name: prefix + "duration_seconds", Help: "Time to bring the rules up to date.", Buckets: prometheus.ExponentialBuckets(0.001, 2, 15),
		}),
		lastSync:        add.NewGauge(prometheus.GaugeOpts{Name: prefix + "last_timestamp_seconds", Help: "When the rules were last brought up to date."}),
		failures:        add.NewCounter(prometheus.CounterOpts{Name: prefix + "nftables_sync_failures_total", Help: "Updates that the kernel refused."}),
		serviceChanges:  add.NewCounter(prometheus.CounterOpts{Name: prefix + "service_changes_total", Help: "Changes to Services."}),
		endpointChanges: add.NewCounter(prometheus.CounterOpts{Name: prefix + "endpoint_changes_total", Help: "Changes to EndpointSlices."}),
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /proxyMode", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("nftables")) })
	if m.server, err = serve(cmp.Or(c.MetricsAddress, defaultMetricsAddress), mux); err != nil {
		return nil, fmt.Errorf("start the Service proxy: %w; stop the other proxy, or pick another address with --metrics-bind-address", err)
	}
	return m, nil
}

func (m *metrics) synced(began time.Time, err error) {
	if m.duration.Observe(time.Since(began).Seconds()); err != nil {
		m.failures.Inc()
	} else {
		m.lastSync.SetToCurrentTime()
	}
}
