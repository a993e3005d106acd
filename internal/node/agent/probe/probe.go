// Package probe runs a container's probes and lifecycle hooks.
package probe

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	utilexec "k8s.io/utils/exec"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/node/wake"
)

const (
	userAgent = "kube-probe/1.37" // applications filter their access logs by it
	maxOutput = 10 << 10
)

// ErrInconclusive marks a check that could not be made, and so says nothing about the container.
var ErrInconclusive = errors.New("could not be run")

// Target is a running container.
type Target struct {
	IP    string
	Ports []corev1.ContainerPort
	// Exec runs a command in the container. A timeout of zero means none.
	Exec func(ctx context.Context, command []string, timeout time.Duration) (stdout, stderr []byte, err error)
	// Warn, if set, hears of a probe that passes without having reached what it asked for.
	Warn func(message string)
}

// Check runs a probe once, and returns nil if the container passes.
func (t Target) Check(ctx context.Context, p *corev1.Probe) error {
	timeout := time.Duration(cmp.Or(p.TimeoutSeconds, 1)) * time.Second
	if p.Exec != nil {
		return t.exec(ctx, p.Exec.Command, timeout)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	switch {
	case p.HTTPGet != nil:
		status, body, err := t.get(ctx, p.HTTPGet)
		if err == nil && status/100 == 3 && t.Warn != nil {
			t.Warn(fmt.Sprintf("Probe terminated redirects, Response body: %.256s", strings.ToValidUTF8(string(body), "\uFFFD")))
		}
		if err == nil && (status < http.StatusOK || status >= http.StatusBadRequest) {
			return fmt.Errorf("HTTP probe failed with statuscode: %d", status)
		}
		return err
	case p.TCPSocket != nil:
		return t.connect(ctx, p.TCPSocket)
	case p.GRPC != nil:
		return t.grpcHealth(ctx, p.GRPC)
	}
	return errors.New("the probe has no handler")
}

// Hook runs a lifecycle hook. An HTTP hook only has to be delivered: its status code doesn't count.
func (t Target) Hook(ctx context.Context, h *corev1.LifecycleHandler) error {
	switch {
	case h.Exec != nil:
		return t.exec(ctx, h.Exec.Command, 0)
	case h.HTTPGet != nil:
		_, _, err := t.get(ctx, h.HTTPGet)
		return err
	case h.Sleep != nil:
		if !wake.Sleep(ctx, time.Duration(h.Sleep.Seconds)*time.Second) {
			return ctx.Err()
		}
		return nil
	}
	return errors.New("a hook must be exec, httpGet or sleep")
}

func (t Target) exec(ctx context.Context, command []string, timeout time.Duration) error {
	stdout, stderr, err := t.Exec(ctx, command, timeout)
	if exit, ok := errors.AsType[utilexec.ExitError](err); ok {
		output := strings.TrimSpace(string(stdout) + string(stderr))
		return errors.New(cmp.Or(output[:min(len(output), maxOutput)], fmt.Sprintf("command exited with %d", exit.ExitStatus())))
	}
	return err
}

func (t Target) address(host string, port intstr.IntOrString) (string, error) {
	number := port.IntValue()
	for _, p := range t.Ports {
		if port.Type == intstr.String && p.Name == port.StrVal {
			number = int(p.ContainerPort)
		}
	}
	if number <= 0 {
		return "", fmt.Errorf("%w: the container has no port named %q", ErrInconclusive, port.String())
	}
	if host = cmp.Or(host, t.IP); host == "" { // which would mean the node itself
		return "", fmt.Errorf("%w: the pod has no address", ErrInconclusive)
	}
	return net.JoinHostPort(host, strconv.Itoa(number)), nil
}

func (t Target) connect(ctx context.Context, action *corev1.TCPSocketAction) error {
	address, err := t.address(action.Host, action.Port)
	if err != nil {
		return err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	return conn.Close()
}

func (t Target) get(ctx context.Context, action *corev1.HTTPGetAction) (status int, body []byte, err error) {
	request, err := t.request(ctx, action)
	if err != nil {
		return 0, nil, err
	}
	// A pod's certificate is not issued for its address, and a probe carries no secret of the node's.
	transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true, DisableCompression: true}
	if ptr.Deref(action.Protocol, "") == corev1.HTTPProtocolHTTP2 {
		transport.Protocols = new(http.Protocols)
		transport.Protocols.SetHTTP2(true)
		transport.Protocols.SetUnencryptedHTTP2(true)
	}
	defer transport.CloseIdleConnections()
	response, err := (&http.Client{Transport: transport, CheckRedirect: stayOnHost}).Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	body, err = io.ReadAll(io.LimitReader(response.Body, maxOutput))
	return response.StatusCode, body, err
}

func (t Target) request(ctx context.Context, action *corev1.HTTPGetAction) (*http.Request, error) {
	address, err := t.address(action.Host, action.Port)
	if err != nil {
		return nil, err
	}
	target := &url.URL{Scheme: strings.ToLower(string(cmp.Or(action.Scheme, corev1.URISchemeHTTP))), Host: address, Path: action.Path}
	if given, err := url.Parse(action.Path); err == nil { // the path may carry a query
		target.Path, target.RawPath, target.RawQuery = given.Path, given.RawPath, given.RawQuery
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, err
	}
	for _, header := range action.HTTPHeaders {
		request.Header.Add(header.Name, header.Value)
	}
	for name, value := range map[string]string{"User-Agent": userAgent, "Accept": "*/*"} {
		if _, set := request.Header[name]; !set {
			request.Header.Set(name, value)
		}
	}
	request.Host = cmp.Or(request.Header.Get("Host"), request.Host)
	return request, nil
}

// stayOnHost keeps a pod from sending the node's requests elsewhere. Such a redirect counts as success.
func stayOnHost(next *http.Request, via []*http.Request) error {
	if next.URL.Hostname() != via[0].URL.Hostname() {
		return http.ErrUseLastResponse
	}
	if len(via) >= 10 {
		return errors.New("stopped after 10 redirects")
	}
	return nil
}

func (t Target) grpcHealth(ctx context.Context, action *corev1.GRPCAction) error {
	address, err := t.address("", intstr.FromInt32(action.Port))
	if err != nil {
		return err
	}
	security := insecure.NewCredentials()
	if ptr.Deref(action.Mode, "") == corev1.GRPCProbeModeTLS {
		security = credentials.NewTLS(&tls.Config{InsecureSkipVerify: true})
	}
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(security), grpc.WithUserAgent(userAgent), grpc.WithNoProxy())
	if err != nil {
		return err
	}
	defer conn.Close()
	answer, err := health.NewHealthClient(conn).Check(ctx, &health.HealthCheckRequest{Service: ptr.Deref(action.Service, "")})
	if err == nil && answer.Status != health.HealthCheckResponse_SERVING {
		return fmt.Errorf("service unhealthy (responded with %q)", answer.Status)
	}
	return err
}
