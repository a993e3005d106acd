package server

import (
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/proxy"
	translator "k8s.io/apiserver/pkg/util/proxy"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/streaming/pkg/httpstream/wsstream"
)

// The runtime serves each stream itself, at a URL that is good for one use. The node relays to it, and translates the
// newer WebSocket protocols, which runtimes don't speak, to SPDY.

func (s *Server) exec(w http.ResponseWriter, r *http.Request, pod Pod) error {
	id, streams, err := commandStreams(r, pod)
	if err != nil {
		return err
	}
	answer, err := s.Runtime.Exec(r.Context(), &cri.ExecRequest{
		ContainerId: id, Cmd: r.URL.Query()[corev1.ExecCommandParam],
		Stdin: streams.Stdin, Stdout: streams.Stdout, Stderr: streams.Stderr, Tty: streams.Tty,
	})
	if err != nil {
		return err
	}
	return relayCommand(w, r, answer.Url, streams)
}

func (s *Server) attach(w http.ResponseWriter, r *http.Request, pod Pod) error {
	id, streams, err := commandStreams(r, pod)
	if err != nil {
		return err
	}
	answer, err := s.Runtime.Attach(r.Context(), &cri.AttachRequest{
		ContainerId: id, Stdin: streams.Stdin, Stdout: streams.Stdout, Stderr: streams.Stderr, Tty: streams.Tty,
	})
	if err != nil {
		return err
	}
	return relayCommand(w, r, answer.Url, streams)
}

func commandStreams(r *http.Request, pod Pod) (id string, streams translator.Options, err error) {
	query := r.URL.Query()
	streams = translator.Options{
		Stdin: isSet(query, corev1.ExecStdinParam), Stdout: isSet(query, corev1.ExecStdoutParam), Tty: isSet(query, corev1.ExecTTYParam),
	}
	streams.Stderr = isSet(query, corev1.ExecStderrParam) && !streams.Tty // a terminal has one output
	if !streams.Stdin && !streams.Stdout && !streams.Stderr {
		return "", streams, badRequest("you must specify at least 1 of stdin, stdout, stderr")
	}
	status, err := containerStatus(pod, r.PathValue("container"))
	if err != nil || status.State.Running == nil {
		return "", streams, fmt.Errorf("container not found (%q)", r.PathValue("container"))
	}
	return RuntimeID(status.ContainerID), streams, nil
}

func relayCommand(w http.ResponseWriter, r *http.Request, target string, streams translator.Options) error {
	location, err := url.Parse(target)
	if err != nil {
		return err
	}
	if wsstream.IsWebSocketRequestWithStreamCloseProtocol(r) {
		translator.NewStreamTranslatorHandler(location, direct(), 0, streams).ServeHTTP(w, r)
	} else {
		relay(location).ServeHTTP(w, r)
	}
	return nil
}

func (s *Server) portForward(w http.ResponseWriter, r *http.Request, pod Pod) error {
	request := &cri.PortForwardRequest{PodSandboxId: pod.SandboxID}
	for _, list := range r.URL.Query()[corev1.PortHeader] {
		for text := range strings.SplitSeq(list, ",") {
			port, err := strconv.ParseUint(text, 10, 16)
			if err != nil || port == 0 {
				return badRequest("%q is not a port", text)
			}
			request.Port = append(request.Port, int32(port))
		}
	}
	if pod.SandboxID == "" {
		return badRequest("pod %q is not running", pod.Name)
	}
	answer, err := s.Runtime.PortForward(r.Context(), request)
	if err != nil {
		return err
	}
	location, err := url.Parse(answer.Url)
	if err != nil {
		return err
	}
	handler := relay(location)
	if wsstream.IsWebSocketRequestWithTunnelingProtocol(r) {
		handler = translator.NewTunnelingHandler(handler)
	}
	handler.ServeHTTP(w, r)
	return nil
}

func relay(location *url.URL) http.Handler {
	return proxy.NewUpgradeAwareHandler(location, direct(), false, true, relayErrors{})
}

// direct is a transport that ignores HTTP_PROXY.
func direct() http.RoundTripper {
	return &http.Transport{Proxy: func(*http.Request) (*url.URL, error) { return nil, nil }}
}

type relayErrors struct{}

func (relayErrors) Error(w http.ResponseWriter, _ *http.Request, err error) {
	http.Error(w, err.Error(), http.StatusInternalServerError)
}
