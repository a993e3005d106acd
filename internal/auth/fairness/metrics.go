package fairness

import "github.com/prometheus/client_golang/prometheus"

// Describe implements prometheus.Collector. It sends nothing, since the levels change.
func (*Limiter) Describe(chan<- *prometheus.Desc) {}

// Collect reports each level under stock's names. Counting costs a request nothing more than it does anyway.
func (l *Limiter) Collect(out chan<- prometheus.Metric) {
	l.schemas.Get(l.store.Snapshot())
	l.hall.mu.Lock()
	levels := make([]level, len(l.hall.levels))
	for i, each := range l.hall.levels {
		levels[i] = *each
	}
	l.hall.mu.Unlock()
	for _, each := range levels {
		report := func(name, help string, kind prometheus.ValueType, value int) {
			described := prometheus.NewDesc("apiserver_flowcontrol_"+name, help, nil, prometheus.Labels{"priority_level": each.name})
			out <- prometheus.MustNewConstMetric(described, kind, float64(value))
		}
		report("nominal_limit_seats", "Seats that are the level's own.", prometheus.GaugeValue, each.nominal)
		report("current_executing_seats", "Seats that are taken.", prometheus.GaugeValue, each.taken)
		report("current_inqueue_requests", "Requests that are waiting.", prometheus.GaugeValue, each.length)
		report("dispatched_requests_total", "Requests that were seated.", prometheus.CounterValue, each.admitted)
		report("rejected_requests_total", "Requests that were turned away.", prometheus.CounterValue, each.rejected)
	}
}
