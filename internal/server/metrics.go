package server

import (
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"k8s.io/component-base/metrics/legacyregistry"

	"proa.dev/proa/internal/control"
)

// libraryMetrics gathers the libraries' metrics, and the process's, from their global registry. A library's work queue
// would clash with the controllers', and fail the whole scrape.
func libraryMetrics() ([]*dto.MetricFamily, error) {
	families, err := legacyregistry.DefaultGatherer.Gather()
	return slices.DeleteFunc(families, func(f *dto.MetricFamily) bool { return strings.HasPrefix(f.GetName(), "workqueue_") }), err
}

// queueMetrics reports the controllers' queues under the names of stock's work queues.
type queueMetrics struct{ runner *control.Runner }

// Describe sends nothing, since the series are not known until they are collected.
func (queueMetrics) Describe(chan<- *prometheus.Desc) {}

func (m queueMetrics) Collect(out chan<- prometheus.Metric) {
	totals := map[string]control.QueueStats{} // a controller may have several queues
	for _, q := range m.runner.Stats() {
		t := totals[q.Name]
		t.Depth, t.Adds, t.Retries = t.Depth+q.Depth, t.Adds+q.Adds, t.Retries+q.Retries
		t.Steps, t.WorkSeconds = t.Steps+q.Steps, t.WorkSeconds+q.WorkSeconds
		totals[q.Name] = t
	}
	for name, t := range totals {
		describe := func(metric, help string) *prometheus.Desc {
			return prometheus.NewDesc("workqueue_"+metric, help, nil, prometheus.Labels{"name": name})
		}
		out <- prometheus.MustNewConstMetric(describe("depth", "Tasks that are waiting."), prometheus.GaugeValue, float64(t.Depth))
		out <- prometheus.MustNewConstMetric(describe("adds_total", "Tasks that were queued."), prometheus.CounterValue, float64(t.Adds))
		out <- prometheus.MustNewConstMetric(describe("retries_total", "Steps that failed."), prometheus.CounterValue, float64(t.Retries))
		out <- prometheus.MustNewConstHistogram(describe("work_duration_seconds", "How long steps took."), t.Steps, t.WorkSeconds, nil)
	}
}
