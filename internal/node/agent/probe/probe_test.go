package probe

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthapi "google.golang.org/grpc/health/grpc_health_v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// The container is up from 60 ms to 15 s.
func TestSchedule(t *testing.T) {
	for eager, want := range map[bool][]string{
		true:  {"75ms true", "20.075s failed", "30.075s failed", "30.075s false"},
		false: {"0s failed", "10s true", "20s failed", "30s failed", "30s false"},
	} {
		synctest.Test(t, func(t *testing.T) {
			var got []string
			start := time.Now()
			Watch{
				Probe: &corev1.Probe{FailureThreshold: 2}, Since: start, Eager: eager,
				Check: func(context.Context, *corev1.Probe) error {
					if age := time.Since(start); age < 60*time.Millisecond || age > 15*time.Second {
						return errors.New("down")
					}
					return nil
				},
				Checked: func(err error) {
					if err != nil {
						got = append(got, fmt.Sprint(time.Since(start), " failed"))
					}
				},
				Verdict: func(healthy bool) bool {
					got = append(got, fmt.Sprint(time.Since(start), healthy))
					return healthy
				},
			}.Run(t.Context())
			if !slices.Equal(got, want) {
				t.Errorf("eager %t: got %q, want %q", eager, got, want)
			}
		})
	}
}

func TestHandlers(t *testing.T) {
	rpc, status := grpc.NewServer(), health.NewServer()
	status.SetServingStatus("down", healthapi.HealthCheckResponse_NOT_SERVING)
	healthapi.RegisterHealthServer(rpc, status)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch to := r.URL.Query().Get("to"); {
		case r.ProtoMajor == 2:
			rpc.ServeHTTP(w, r)
		case to != "":
			http.Redirect(w, r, to, http.StatusFound)
		case r.URL.Path != "/ok":
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	defer server.Close()
	port := int32(server.Listener.Addr().(*net.TCPAddr).Port)
	get := func(path string) corev1.ProbeHandler {
		return corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromString("web")}}
	}
	target := Target{IP: "127.0.0.1", Ports: []corev1.ContainerPort{{Name: "web", ContainerPort: port}}}
	var warnings []string
	target.Warn = func(message string) { warnings = append(warnings, message) }
	for name, c := range map[string]struct {
		handler corev1.ProbeHandler
		passes  bool
	}{
		"200":                      {get("/ok"), true},
		"500":                      {get("/broken"), false},
		"redirect followed":        {get("/?to=/broken"), false},
		"redirect to another host": {get(fmt.Sprintf("/?to=http://localhost:%d/broken", port)), true},
		"gRPC serving":             {corev1.ProbeHandler{GRPC: &corev1.GRPCAction{Port: port}}, true},
		"gRPC not serving":         {corev1.ProbeHandler{GRPC: &corev1.GRPCAction{Port: port, Service: new("down")}}, false},
	} {
		if err := target.Check(t.Context(), &corev1.Probe{ProbeHandler: c.handler, TimeoutSeconds: 60}); (err == nil) != c.passes {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if len(warnings) != 1 || !strings.Contains(warnings[0], "localhost") {
		t.Errorf("want a warning of the redirect to another host, got %q", warnings)
	}
}
