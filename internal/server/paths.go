package server

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/pprof"
	"runtime"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	apiversion "k8s.io/apimachinery/pkg/version"

	"proa.dev/proa/internal/backup"
	"proa.dev/proa/internal/join"
	"proa.dev/proa/internal/version"
)

// paths returns the handlers of what is not a resource. stopping ends when shutdown begins.
func (s *Server) paths(stopping context.Context) map[string]http.Handler {
	live := map[string]func(context.Context) error{
		"ping":  func(context.Context) error { return nil },
		"store": s.store.Check,
	}
	ready := maps.Clone(live)
	ready["shutdown"] = func(context.Context) error { return stopping.Err() }
	if s.encryption != nil {
		ready["kms-providers"] = s.encryption.Check
	}
	paths := map[string]http.Handler{
		"/version": http.HandlerFunc(serveVersion), "/version/": http.HandlerFunc(serveVersion),
		"/metrics": promhttp.HandlerFor(prometheus.Gatherers{s.metrics, prometheus.GathererFunc(libraryMetrics)}, promhttp.HandlerOpts{}),
	}
	groups := map[string]map[string]func(context.Context) error{"healthz": live, "livez": live, "readyz": ready}
	paths["/metrics/slis"] = healthMetrics(groups)
	for name, checks := range groups {
		paths["/"+name] = health(name, checks)
		for check, run := range checks {
			paths["/"+name+"/"+check] = health(name, map[string]func(context.Context) error{check: run})
		}
	}
	if s.config.Profiling {
		paths["/debug/pprof/"] = http.HandlerFunc(pprof.Index)
		paths["/debug/pprof/profile"] = http.HandlerFunc(pprof.Profile)
		paths["/debug/pprof/trace"] = http.HandlerFunc(pprof.Trace)
	}
	paths[join.SettingsPath] = http.HandlerFunc(s.serveNodeSettings)
	if s.etcd != nil {
		paths[join.KeysPath] = join.KeysHandler(s.pki, s.keysDir(), s.config.Log)
	}
	paths[backup.Path] = backup.Handler(s.config.DataDir, s.pki.CA, s.dump, s.config.Log)
	maps.Copy(paths, s.auth.Paths())
	maps.Copy(paths, s.federationPaths(stopping))
	return paths
}

// health answers as stock does. Anyone may ask, so it does not say why a check failed.
func health(name string, checks map[string]func(context.Context) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var report strings.Builder
		healthy := true
		for _, check := range slices.Sorted(maps.Keys(checks)) {
			switch {
			case slices.Contains(r.URL.Query()["exclude"], check):
				fmt.Fprintf(&report, "[+]%s excluded: ok\n", check)
			case checks[check](r.Context()) == nil:
				fmt.Fprintf(&report, "[+]%s ok\n", check)
			default:
				fmt.Fprintf(&report, "[-]%s failed: reason withheld\n", check)
				healthy = false
			}
		}
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		switch {
		case !healthy:
			http.Error(w, report.String()+name+" check failed", http.StatusInternalServerError)
		case r.URL.Query().Has("verbose"):
			fmt.Fprintf(w, "%s%s check passed\n", report.String(), name)
		default:
			fmt.Fprint(w, "ok")
		}
	}
}

// healthMetrics runs every check at each scrape.
func healthMetrics(groups map[string]map[string]func(context.Context) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		passing := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: "kubernetes_healthcheck", Help: "1 if the check passes."}, []string{"name", "type"})
		for group, checks := range groups {
			for name, check := range checks {
				if gauge := passing.WithLabelValues(name, group); check(r.Context()) == nil {
					gauge.Set(1)
				}
			}
		}
		registry := prometheus.NewRegistry()
		registry.MustRegister(passing)
		promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, r)
	}
}

func serveVersion(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(apiversion.Info{
		Major: version.Major, Minor: version.Minor, EmulationMajor: version.Major, EmulationMinor: version.Minor, GitVersion: version.Git,
		GoVersion: runtime.Version(), Compiler: runtime.Compiler, Platform: runtime.GOOS + "/" + runtime.GOARCH,
	})
}
