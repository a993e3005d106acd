// Package server is the node's HTTPS port. The API server comes here for logs, exec, attach and port forwarding, and
// monitoring for metrics. The paths are the stock kubelet's.
package server

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	criapi "k8s.io/cri-api/pkg/apis"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Pod is a pod with the status that the node last worked out, which may be newer than the API server's.
type Pod struct {
	*corev1.Pod
	SandboxID string
}

// Server serves one node.
type Server struct {
	NodeName    string
	Certificate func(*tls.ClientHelloInfo) (*tls.Certificate, error)
	ClientCA    *x509.CertPool
	Client      kubernetes.Interface // reviews tokens and access
	Runtime     criapi.RuntimeService
	Log         *slog.Logger

	PodLogDir    string
	SystemLogDir string // "" keeps the machine's logs to itself

	Pods   func() []Pod // newest first, since a deleted pod may still be stopping when its name is reused
	Health func(context.Context) error
	// More holds further handlers, by pattern. They are guarded like the rest.
	More map[string]http.Handler
}

// Serve answers on listener until ctx ends.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{
		Handler:           s.Handler(),
		ReadHeaderTimeout: 30 * time.Second,
		IdleTimeout:       90 * time.Second,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ErrorLog:          slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug),
		TLSConfig: &tls.Config{
			MinVersion: tls.VersionTLS12, GetCertificate: s.Certificate,
			ClientAuth: tls.RequestClientCert, ClientCAs: s.ClientCA,
		},
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.ServeTLS(listener, "", ""); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve the node's port: %w", err)
	}
	return nil
}

// Handler returns all of the node's paths, behind authentication and authorization.
func (s *Server) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", s.healthz)
	mux.HandleFunc("GET /logs/", s.logFiles)
	mux.Handle("GET /pods", JSON(s.pods))
	mux.Handle("GET /pods/{$}", JSON(s.pods))
	mux.Handle("GET /runningpods", JSON(s.runningPods))
	mux.Handle("GET /runningpods/{$}", JSON(s.runningPods))
	mux.Handle("GET /containerLogs/{namespace}/{pod}/{container}", s.withPod(s.logs))
	for _, pod := range []string{"/{namespace}/{pod}", "/{namespace}/{pod}/{uid}"} {
		for _, method := range []string{"GET ", "POST "} {
			mux.Handle(method+"/exec"+pod+"/{container}", s.withPod(s.exec))
			mux.Handle(method+"/attach"+pod+"/{container}", s.withPod(s.attach))
			mux.Handle(method+"/portForward"+pod, s.withPod(s.portForward))
		}
	}
	for pattern, handler := range s.More {
		mux.Handle(pattern, handler)
	}
	return newGuard(s, mux)
}

func (s *Server) healthz(w http.ResponseWriter, r *http.Request) {
	if err := s.Health(r.Context()); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	_, _ = w.Write([]byte("ok"))
}

func (s *Server) pods(context.Context) (corev1.PodList, error) {
	list := corev1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}, Items: []corev1.Pod{}}
	for _, pod := range s.Pods() {
		list.Items = append(list.Items, *pod.Pod.DeepCopy()) // encoding a Quantity writes to it
	}
	return list, nil
}

// runningPods lists those pods whose sandbox is up, as the runtime has it.
func (s *Server) runningPods(ctx context.Context) (corev1.PodList, error) {
	up, err := s.Runtime.ListPodSandbox(ctx, &cri.PodSandboxFilter{State: &cri.PodSandboxStateValue{State: cri.PodSandboxState_SANDBOX_READY}})
	if err != nil {
		return corev1.PodList{}, err
	}
	list, err := s.pods(ctx)
	list.Items = slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool {
		return !slices.ContainsFunc(up, func(sandbox *cri.PodSandbox) bool { return sandbox.GetMetadata().GetUid() == string(pod.UID) })
	})
	return list, err
}

// JSON returns a handler that answers with what get returns.
func JSON[T any](get func(context.Context) (T, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		value, err := get(r.Context())
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(value) // fails only if the client has left
	})
}

// requestError is the client's mistake.
type requestError struct {
	code    int
	message string
}

func (e requestError) Error() string { return e.message }

func badRequest(format string, args ...any) error {
	return requestError{http.StatusBadRequest, fmt.Sprintf(format, args...)}
}

// withPod finds the pod that the path names, and answers for a handler that fails before it has written.
func (s *Server) withPod(handle func(http.ResponseWriter, *http.Request, Pod) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var err error = requestError{http.StatusNotFound, fmt.Sprintf("pod %q does not exist", r.PathValue("pod"))}
		for _, pod := range s.Pods() {
			if uid := r.PathValue("uid"); pod.Namespace == r.PathValue("namespace") && pod.Name == r.PathValue("pod") && (uid == "" || uid == string(pod.UID)) {
				err = handle(w, r, pod)
				break
			}
		}
		if mistake, ok := errors.AsType[requestError](err); ok {
			http.Error(w, mistake.message, mistake.code)
		} else if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})
}
