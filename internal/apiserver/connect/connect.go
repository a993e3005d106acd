// Package connect serves the subresources that lead somewhere else: a pod's log, exec, attach and
// port-forward, which its node serves, and the proxies to pods, Services and nodes.
package connect

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/proxy"

	"proa.dev/proa/internal/apiserver/wire"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// A Connector opens connections on clients' behalf.
type Connector struct {
	registry *registry.Registry
	toNodes  *http.Transport
	toPods   *http.Transport
	tunnels  tunnels
}

// New returns a connector that uses nodeTLS to prove itself to nodes, and to check them.
func New(reg *registry.Registry, nodeTLS *tls.Config) *Connector {
	transport := func(config *tls.Config) *http.Transport {
		return &http.Transport{
			DialContext:     (&net.Dialer{Timeout: 30 * time.Second}).DialContext,
			TLSClientConfig: config, TLSHandshakeTimeout: 10 * time.Second, IdleConnTimeout: 90 * time.Second,
			DisableCompression: true,
		}
	}
	// Pods have no certificates that the server could check, and are shown none.
	return &Connector{
		registry: reg, toNodes: transport(nodeTLS), toPods: transport(&tls.Config{InsecureSkipVerify: true}),
		tunnels: tunnels{byNode: map[string][]*way{}},
	}
}

// Close drops idle connections, and the tunnels.
func (c *Connector) Close() {
	c.tunnels.close()
	c.toNodes.CloseIdleConnections()
	c.toPods.CloseIdleConnections()
}

// Serve answers an authorized request. rest is what its path has after the subresource.
func (c *Connector) Serve(w http.ResponseWriter, r *http.Request, req *registry.Request, rest []string) error {
	view := c.registry.Store.Snapshot()
	if req.Subresource == "proxy" {
		return c.proxy(w, r, req, view, rest)
	}
	pod, err := find[*corev1.Pod](view, req, req.Name)
	if err != nil {
		return err
	}
	switch req.Subresource {
	case "log":
		return c.log(w, r, view, pod)
	case "portforward":
		return c.portForward(w, r, req, view, pod)
	}
	return c.command(w, r, req, view, pod)
}

func find[T store.Object](view *store.Snapshot, req *registry.Request, name string) (obj T, err error) {
	item := view.Get(req.Resource.Key(req.Namespace, name))
	if item == nil {
		return obj, apierrors.NewNotFound(req.Resource.GroupResource(), name)
	}
	return item.Object.(T), nil
}

// onNode returns the URL of something that a pod's node serves about it.
func onNode(view *store.Snapshot, pod *corev1.Pod, service, container string, query url.Values) (*url.URL, error) {
	if pod.Spec.NodeName == "" {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("pod %s does not have a host assigned", pod.Name))
	}
	node := store.Get[*corev1.Node](view, "", pod.Spec.NodeName)
	if node == nil {
		return nil, apierrors.NewNotFound(corev1.Resource("nodes"), pod.Spec.NodeName)
	}
	host, err := nodeHost(node)
	target := &url.URL{Scheme: "https", Host: net.JoinHostPort(host, agentPort(node)), Path: "/", RawQuery: query.Encode()}
	return target.JoinPath(service, pod.Namespace, pod.Name, container), err
}

func nodeHost(node *corev1.Node) (string, error) {
	for _, sort := range []corev1.NodeAddressType{corev1.NodeInternalIP, corev1.NodeExternalIP, corev1.NodeInternalDNS, corev1.NodeExternalDNS, corev1.NodeHostName} {
		for _, address := range node.Status.Addresses {
			if address.Type == sort {
				return address.Address, nil
			}
		}
	}
	return "", apierrors.NewServiceUnavailable(fmt.Sprintf("node %s has no address", node.Name))
}

func agentPort(node *corev1.Node) string {
	if port := node.Status.DaemonEndpoints.KubeletEndpoint.Port; port > 0 {
		return strconv.Itoa(int(port))
	}
	return "10250"
}

// relay returns a handler that passes a request on to target, upgrade included.
func relay(target *url.URL, transport http.RoundTripper, upgradeRequired bool) *proxy.UpgradeAwareHandler {
	handler := proxy.NewUpgradeAwareHandler(target, transport, false, upgradeRequired, responder{})
	handler.FlushInterval = -1
	return handler
}

type responder struct{}

func (responder) Error(w http.ResponseWriter, r *http.Request, err error) { wire.Fail(w, r, err) }
