package connect

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	streamproxy "k8s.io/apiserver/pkg/util/proxy"
	"k8s.io/streaming/pkg/httpstream/wsstream"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

func isSet(query url.Values, name string) bool {
	return query.Has(name) && query.Get(name) != "0" && !strings.EqualFold(query.Get(name), "false")
}

func typeOf(req *registry.Request) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: "v1", Kind: req.Kind.Kind}
}

// containerOf returns the container that a request means. It need not be named if there is only one.
func containerOf(pod *corev1.Pod, name string) (string, error) {
	var names []string
	for _, c := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		names = append(names, c.Name)
	}
	for _, c := range pod.Spec.EphemeralContainers {
		names = append(names, c.Name)
	}
	switch {
	case name == "" && len(pod.Spec.Containers) == 1:
		return names[0], nil
	case name == "":
		return "", apierrors.NewBadRequest(fmt.Sprintf("a container name must be specified for pod %s, choose one of: %v", pod.Name, names))
	case !slices.Contains(names, name):
		return "", apierrors.NewBadRequest(fmt.Sprintf("container %s is not valid for pod %s", name, pod.Name))
	}
	return name, nil
}

// command serves exec and attach.
func (c *Connector) command(w http.ResponseWriter, r *http.Request, req *registry.Request, view *store.Snapshot, pod *corev1.Pod) error {
	query := r.URL.Query()
	container, err := containerOf(pod, query.Get("container"))
	if err != nil {
		return err
	}
	streams := streamproxy.Options{Stdin: isSet(query, "stdin"), Stdout: isSet(query, "stdout"), Stderr: isSet(query, "stderr"), Tty: isSet(query, "tty")}
	forward := url.Values{}
	for name, set := range map[string]bool{corev1.ExecStdinParam: streams.Stdin, corev1.ExecStdoutParam: streams.Stdout, corev1.ExecStderrParam: streams.Stderr, corev1.ExecTTYParam: streams.Tty} {
		if set {
			forward.Set(name, "1")
		}
	}
	var options runtime.Object = &corev1.PodAttachOptions{
		TypeMeta: typeOf(req), Container: container, Stdin: streams.Stdin, Stdout: streams.Stdout, Stderr: streams.Stderr, TTY: streams.Tty}
	if req.Subresource == "exec" {
		forward[corev1.ExecCommandParam] = query["command"]
		options = &corev1.PodExecOptions{
			TypeMeta: typeOf(req), Container: container, Stdin: streams.Stdin, Stdout: streams.Stdout, Stderr: streams.Stderr, TTY: streams.Tty, Command: query["command"]}
	}
	if err := c.registry.Connect(r.Context(), req, options); err != nil {
		return err
	}
	target, err := onNode(view, pod, req.Subresource, container, forward)
	if err != nil {
		return err
	}
	// Not every node speaks the newest WebSocket protocol, and all speak SPDY.
	if wsstream.IsWebSocketRequestWithStreamCloseProtocol(r) {
		streamproxy.NewStreamTranslatorHandler(target, c.toNode(pod.Spec.NodeName), 0, streams).ServeHTTP(w, r)
	} else {
		relay(target, c.toNode(pod.Spec.NodeName), true).ServeHTTP(w, r)
	}
	return nil
}

func (c *Connector) portForward(w http.ResponseWriter, r *http.Request, req *registry.Request, view *store.Snapshot, pod *corev1.Pod) error {
	options, forward := &corev1.PodPortForwardOptions{TypeMeta: typeOf(req)}, url.Values{}
	for _, list := range r.URL.Query()["ports"] {
		for text := range strings.SplitSeq(list, ",") {
			port, err := strconv.ParseUint(text, 10, 16)
			if err != nil {
				return apierrors.NewBadRequest(fmt.Sprintf("ports: %q is not a port", text))
			}
			options.Ports = append(options.Ports, int32(port))
			forward.Add(corev1.PortHeader, text)
		}
	}
	if err := c.registry.Connect(r.Context(), req, options); err != nil {
		return err
	}
	target, err := onNode(view, pod, "portForward", "", forward)
	if err != nil {
		return err
	}
	var handler http.Handler = relay(target, c.toNode(pod.Spec.NodeName), true)
	if wsstream.IsWebSocketRequestWithTunnelingProtocol(r) {
		handler = streamproxy.NewTunnelingHandler(handler)
	}
	handler.ServeHTTP(w, r)
	return nil
}
