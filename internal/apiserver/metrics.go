package apiserver

import (
	"bufio"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apiserver/pkg/endpoints/request"

	"proa.dev/proa/internal/registry"
)

// metrics counts and times requests under stock's names, which dashboards and alerts use.
type metrics struct {
	total    *prometheus.CounterVec
	duration *prometheus.HistogramVec

	mu     sync.RWMutex
	series map[requestClass]series // saves hashing nine labels on each request
}

type requestClass struct {
	verb, group, version, resource, subresource, scope, dryRun string
	code                                                       int
}

type series struct {
	total    prometheus.Counter
	duration prometheus.Observer
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	labels := []string{"verb", "dry_run", "group", "version", "resource", "subresource", "scope", "component", "code"}
	m := &metrics{
		series: map[requestClass]series{},
		total:  prometheus.NewCounterVec(prometheus.CounterOpts{Name: "apiserver_request_total", Help: "Requests answered."}, labels),
		duration: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "apiserver_request_duration_seconds", Help: "How long requests took.",
			Buckets: []float64{.0005, .001, .005, .025, .05, .1, .2, .4, .6, .8, 1, 1.25, 1.5, 2, 3, 4, 5, 6, 8, 10, 15, 20, 30, 45, 60},
			// A scraper that asks for protobuf gets a native histogram as well, as from stock.
			NativeHistogramBucketFactor: 1.1, NativeHistogramMaxBucketNumber: 160,
		}, labels[:len(labels)-1]),
	}
	registerer.MustRegister(m.total, m.duration)
	return m
}

func (m *metrics) observe(r *http.Request, info *request.RequestInfo, endpoint *registry.Endpoint, code int, took time.Duration) {
	class := classify(r, info, endpoint)
	class.code = code
	m.mu.RLock()
	s, known := m.series[class]
	m.mu.RUnlock()
	if !known {
		values := []string{class.verb, class.dryRun, class.group, class.version, class.resource, class.subresource, class.scope, "apiserver"}
		s = series{m.total.WithLabelValues(append(values, strconv.Itoa(code))...), m.duration.WithLabelValues(values...)}
		m.mu.Lock()
		m.series[class] = s
		m.mu.Unlock()
	}
	s.total.Inc()
	s.duration.Observe(took.Seconds())
}

// classify takes no label's value from the client, who could otherwise make series without end.
func classify(r *http.Request, info *request.RequestInfo, e *registry.Endpoint) requestClass {
	class := requestClass{verb: "other"}
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodHead} {
		if r.Method == method {
			class.verb = method
		}
	}
	if e == nil {
		return class
	}
	class.group, class.version, class.resource, class.subresource = e.Resource.Group, e.Resource.Version, e.Resource.Plural, e.Subresource
	switch {
	case e.Stream && e.Subresource != "log":
		class.verb = "CONNECT"
	case info.Verb == "list":
		class.verb = "LIST"
	case info.Verb == "watch":
		class.verb = "WATCH"
	case info.Verb == "patch" && strings.HasPrefix(r.Header.Get("Content-Type"), "application/apply-patch"):
		class.verb = "APPLY"
	}
	switch {
	case info.Name != "" || info.Verb == "create":
		class.scope = "resource"
	case info.Namespace != "":
		class.scope = "namespace"
	default:
		class.scope = "cluster"
	}
	if strings.Contains(r.URL.RawQuery, "dryRun=All") {
		class.dryRun = "All"
	}
	return class
}

// A response remembers its status code.
type response struct {
	http.ResponseWriter
	code int
}

func (r *response) WriteHeader(code int) {
	r.code = code
	r.ResponseWriter.WriteHeader(code)
}

func (r *response) Unwrap() http.ResponseWriter { return r.ResponseWriter }

// The libraries that proxy streams look for Flush and Hijack on the writer itself.
func (r *response) Flush() { _ = http.NewResponseController(r.ResponseWriter).Flush() }

func (r *response) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	r.code = http.StatusSwitchingProtocols
	return http.NewResponseController(r.ResponseWriter).Hijack()
}
