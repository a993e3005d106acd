//go:build linux

package dns

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/client-go/tools/cache"

	"proa.dev/proa/internal/node/network/watch"
)

const (
	byAddress  = "address"
	bySignpost = "signpost"
)

// watched is the directory of a live cluster.
type watched struct {
	*watch.Cluster
	node string
}

func newDirectory(c *watch.Cluster, node string) watched {
	c.Services().Index(bySignpost, func(svc *corev1.Service) []string {
		if isSignpost(svc) {
			return []string{""}
		}
		return nil
	})
	c.Services().Index(byAddress, func(svc *corev1.Service) []string { return canonical(svc.Spec.ClusterIPs) })
	c.Slices().Index(byAddress, namedAddresses)
	return watched{c, node}
}

// namedAddresses returns the addresses of those endpoints that have a name. Most have none.
func namedAddresses(slice *discoveryv1.EndpointSlice) (addrs []string) {
	_, headless := slice.Labels[corev1.IsHeadlessService]
	for _, e := range slice.Endpoints {
		if headless || e.Hostname != nil {
			addrs = append(addrs, canonical(e.Addresses)...)
		}
	}
	return addrs
}

func canonical(ips []string) (addrs []string) {
	for _, ip := range ips {
		if a, err := netip.ParseAddr(ip); err == nil {
			addrs = append(addrs, a.String())
		}
	}
	return addrs
}

func (w watched) service(namespace, name string) *corev1.Service {
	return w.Services().Get(namespace + "/" + name)
}

func (w watched) slices(svc *corev1.Service) []*discoveryv1.EndpointSlice {
	return w.Slices().Find(watch.ByService, watch.Key(svc))
}

func (w watched) hasServices(namespace string) bool {
	return len(w.Services().Find(cache.NamespaceIndex, namespace)) > 0
}

func (w watched) signposts() []*corev1.Service { return w.Services().Find(bySignpost, "") }

func (w watched) place() []string { return placeOf(w.Nodes().Get(w.node)) }

func (w watched) servicesAt(a netip.Addr) []*corev1.Service {
	services := w.Services().Find(byAddress, a.String())
	for _, slice := range w.Slices().Find(byAddress, a.String()) {
		services = append(services, w.Services().Get(watch.ServiceOf(slice)))
	}
	return slices.DeleteFunc(services, func(svc *corev1.Service) bool { return svc == nil })
}
