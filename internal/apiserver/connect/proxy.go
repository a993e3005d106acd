package connect

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// proxy passes any request on to a pod, a Service or a node, which the path names as [scheme:]name[:port].
func (c *Connector) proxy(w http.ResponseWriter, r *http.Request, req *registry.Request, view *store.Snapshot, rest []string) (err error) {
	scheme, name, port, valid := utilnet.SplitSchemeNamePort(req.Name)
	if !valid {
		return apierrors.NewBadRequest(fmt.Sprintf("%q is not [scheme:]name[:port]", req.Name))
	}
	target, transport := &url.URL{Scheme: cmp.Or(scheme, "http")}, c.toPods
	if len(rest) > 0 {
		target.Path = "/" + strings.Join(rest, "/")
	}
	if strings.HasSuffix(r.URL.Path, "/") {
		target.Path += "/"
	}
	var options runtime.Object
	switch req.Resource.Plural {
	case "pods":
		options = &corev1.PodProxyOptions{TypeMeta: typeOf(req), Path: target.Path}
		target.Host, err = podAddress(view, req, name, port)
	case "services":
		options = &corev1.ServiceProxyOptions{TypeMeta: typeOf(req), Path: target.Path}
		target.Host, err = serviceAddress(view, req, name, port)
	default:
		options = &corev1.NodeProxyOptions{TypeMeta: typeOf(req), Path: target.Path}
		var isAgent bool
		if target.Host, isAgent, err = nodeAddress(view, req, name, port); isAgent {
			target.Scheme, transport = "https", c.toNode(name)
		}
	}
	if err == nil {
		err = c.registry.Connect(r.Context(), req, options)
	}
	if err != nil {
		return err
	}
	r.Header.Del("Authorization") // the caller's credentials are not for whatever runs there
	handler := relay(target, transport, false)
	handler.WrapTransport = true // rewrites links and redirects to come back through the proxy
	handler.ServeHTTP(w, r)
	return nil
}

// reachable joins a host and a port. It refuses addresses such as loopback and link-local ones, which
// would let whoever writes a status reach what only the server's machine should.
func reachable(host, port string) (string, error) {
	if ip, err := netip.ParseAddr(host); err != nil || !ip.Unmap().IsGlobalUnicast() {
		return "", apierrors.NewBadRequest("address not allowed")
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return "", apierrors.NewBadRequest(fmt.Sprintf("%q is not a port", port))
	}
	return net.JoinHostPort(host, port), nil
}

func podAddress(view *store.Snapshot, req *registry.Request, name, port string) (string, error) {
	pod, err := find[*corev1.Pod](view, req, name)
	if err != nil {
		return "", err
	}
	for _, c := range pod.Spec.Containers {
		if port == "" && len(c.Ports) > 0 {
			port = strconv.Itoa(int(c.Ports[0].ContainerPort))
		}
	}
	return reachable(pod.Status.PodIP, cmp.Or(port, "80"))
}

// serviceAddress picks a ready endpoint that really is a pod of the Service's namespace.
func serviceAddress(view *store.Snapshot, req *registry.Request, name, port string) (string, error) {
	service, err := find[*corev1.Service](view, req, name)
	if err != nil {
		return "", err
	}
	for _, p := range service.Spec.Ports {
		if strconv.Itoa(int(p.Port)) == port {
			port = p.Name
			break
		}
	}
	var addresses []string
	for _, slice := range store.Find[*discoveryv1.EndpointSlice](view, req.Namespace, store.Label(discoveryv1.LabelServiceName, name)) {
		i := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool { return ptr.Deref(p.Name, "") == port && p.Port != nil })
		for _, e := range slice.Endpoints {
			if i >= 0 && ptr.Deref(e.Conditions.Ready, true) && isPod(view, req.Namespace, e) {
				if address, err := reachable(e.Addresses[0], strconv.Itoa(int(*slice.Ports[i].Port))); err == nil {
					addresses = append(addresses, address)
				}
			}
		}
	}
	if len(addresses) == 0 {
		return "", apierrors.NewServiceUnavailable(fmt.Sprintf("no endpoints available for service %q", req.Name))
	}
	return addresses[rand.N(len(addresses))], nil
}

func isPod(view *store.Snapshot, namespace string, e discoveryv1.Endpoint) bool {
	if e.TargetRef == nil || len(e.Addresses) == 0 {
		return false
	}
	pod := store.Get[*corev1.Pod](view, namespace, e.TargetRef.Name)
	return pod != nil && slices.Contains(pod.Status.PodIPs, corev1.PodIP{IP: e.Addresses[0]})
}

func nodeAddress(view *store.Snapshot, req *registry.Request, name, port string) (address string, isAgent bool, err error) {
	node, err := find[*corev1.Node](view, req, name)
	if err != nil {
		return "", false, err
	}
	host, err := nodeHost(node)
	if err != nil {
		return "", false, err
	}
	if port == "" || port == agentPort(node) { // whose certificate is checked, wherever it is
		return net.JoinHostPort(host, agentPort(node)), true, nil
	}
	address, err = reachable(host, port)
	return address, false, err
}
