//go:build linux

package proxy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"proa.dev/proa/internal/node/network"
)

// A check tells a load balancer, at a Service's healthCheckNodePort, whether this node has endpoints.
type check struct {
	port    int32 // 0 for a Service that has none
	Service struct {
		Namespace string `json:"namespace"`
		Name      string `json:"name"`
	} `json:"service"`
	LocalEndpoints int  `json:"localEndpoints"`
	ProxyHealthy   bool `json:"serviceProxyHealthy"`
}

// checkFor counts only ready endpoints, so that the balancer moves away while the others still serve.
func checkFor(svc *corev1.Service, routes []route) (c check) {
	if len(routes) == 0 || svc.Spec.HealthCheckNodePort == 0 {
		return c
	}
	c.port, c.Service.Namespace, c.Service.Name = svc.Spec.HealthCheckNodePort, svc.Namespace, svc.Name
	perFamily := map[bool]map[netip.Addr]bool{true: {}, false: {}}
	for _, r := range routes {
		for _, e := range r.endpoints() {
			if addrs := perFamily[e.Addr().Is4()]; e.local && e.ready {
				addrs[e.Addr()] = true
				c.LocalEndpoints = max(c.LocalEndpoints, len(addrs))
			}
		}
	}
	return c
}

// isLeaving reports whether the node is about to be removed, so that balancers should drain it.
func isLeaving(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == "ToBeDeletedByClusterAutoscaler" })
}

// health answers the probes of load balancers and of whatever supervises the proxy.
type health struct {
	allowed []netip.Prefix // the node's addresses that offer node ports; none means all
	server  *http.Server

	mu                      sync.Mutex
	loaded, current, leaves bool
	updated                 time.Time
	checks                  map[string]check // by Service
	servers                 map[int32]*http.Server
}

func serveHealth(c Config) (*health, error) {
	h := &health{allowed: c.NodePortAddresses, checks: map[string]check{}, servers: map[int32]*http.Server{}}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { h.answer(w, true) })
	mux.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) { h.answer(w, false) })
	var err error
	if h.server, err = serve(cmp.Or(c.HealthAddress, defaultHealthAddress), mux); err != nil {
		return nil, fmt.Errorf("start the Service proxy: %w; stop the other proxy, or pick another address with --healthz-bind-address", err)
	}
	return h, nil
}

func serve(address string, handler http.Handler) (*http.Server, error) {
	ln, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	server := &http.Server{Handler: handler, ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second}
	go func() { _ = server.Serve(ln) }() // it returns only once closed
	return server, nil
}

// answer serves /healthz, which asks whether to send traffic here, or /livez, which asks whether to restart the proxy.
func (h *health) answer(w http.ResponseWriter, forTraffic bool) {
	h.mu.Lock()
	healthy, eligible := h.current || !h.loaded && !forTraffic, !h.leaves
	updated := h.updated
	h.mu.Unlock()
	reply(w, healthy && (eligible || !forTraffic), struct {
		LastUpdated  time.Time `json:"lastUpdated"`
		CurrentTime  time.Time `json:"currentTime"`
		Healthy      bool      `json:"healthy"`
		NodeEligible bool      `json:"nodeEligible"`
	}{updated, time.Now(), healthy, eligible})
}

func (h *health) answerCheck(w http.ResponseWriter, r *http.Request, port int32) {
	at, _ := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	if len(h.allowed) > 0 && !network.Within(h.allowed, at.AddrPort().Addr().Unmap()) {
		http.NotFound(w, r)
		return
	}
	var c check
	h.mu.Lock()
	for _, candidate := range h.checks {
		if candidate.port == port {
			c = candidate
		}
	}
	c.ProxyHealthy = h.current
	h.mu.Unlock()
	w.Header().Set("X-Load-Balancing-Endpoint-Weight", strconv.Itoa(c.LocalEndpoints))
	reply(w, c.ProxyHealthy && c.LocalEndpoints > 0, c)
}

func reply[T any](w http.ResponseWriter, ok bool, body T) {
	w.Header().Set("Content-Type", "application/json")
	if !ok {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_ = json.NewEncoder(w).Encode(body) // fails only if the client has gone
}

func (h *health) setState(current, leaves bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.loaded, h.current, h.leaves = true, current, leaves
	if current {
		h.updated = time.Now()
	}
}

func (h *health) setCheck(service string, c check) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.checks[service] = c; c.port == 0 {
		delete(h.checks, service)
	}
}

// listen opens and closes ports to match the checks.
func (h *health) listen() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	var errs []error
	wanted := map[int32]bool{}
	for service, c := range h.checks {
		if wanted[c.port] = true; h.servers[c.port] != nil {
			continue
		}
		server, err := serve(fmt.Sprintf(":%d", c.port), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { h.answerCheck(w, r, c.port) }))
		if err != nil {
			errs = append(errs, fmt.Errorf("open the healthCheckNodePort of Service %s: %w", service, err))
			continue
		}
		h.servers[c.port] = server
	}
	for port, server := range h.servers {
		if !wanted[port] {
			errs = append(errs, server.Close())
			delete(h.servers, port)
		}
	}
	return errors.Join(errs...)
}

func (h *health) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	_ = h.server.Close()
	for _, server := range h.servers {
		_ = server.Close()
	}
}
