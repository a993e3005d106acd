//go:build linux

// Package proxy makes Services work on a node.
//
// No packet passes through it. It decides, for each address at which a Service
// is offered, which endpoints may answer (service.go, endpoints.go), and puts
// that in nftables maps (rules.go). The kernel then rewrites the destination of
// each new connection after two look-ups, however many Services there are.
package proxy

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"proa.dev/proa/internal/node/network"
	"proa.dev/proa/internal/node/network/nft"
	"proa.dev/proa/internal/node/network/watch"
	"proa.dev/proa/internal/node/order"
)

// otherProxyLabel hands a Service to the proxy that it names.
const otherProxyLabel = "service.kubernetes.io/service-proxy-name"

// A frontend is somewhere that clients connect to. For a node port its address is 0.0.0.0 or ::.
type frontend struct {
	netip.AddrPort
	protocol nft.Protocol
}

func (f frontend) isNodePort() bool   { return f.Addr().IsUnspecified() }
func (f frontend) family() nft.Family { return nft.FamilyOf(f.Addr()) }
func (f frontend) String() string     { return fmt.Sprintf("%s/%s", f.AddrPort, f.protocol) }

// A route says what becomes of the connections to one frontend.
type route struct {
	frontend
	service string // its key
	port    string // the Service port's name
	created time.Time

	external bool     // anything but a cluster IP
	backends backends // for all clients, but for those that outside covers
	// outside is for clients beyond the cluster, under externalTrafficPolicy Local.
	outside *backends

	restricted bool // only sources may connect
	sources    []netip.Prefix
	affinity   time.Duration // how long an idle client stays with its endpoint
}

// routesFor decides all that node does for one Service.
func routesFor(svc *corev1.Service, all []*discoveryv1.EndpointSlice, node place) (routes []route) {
	if !isProxied(svc) {
		return nil
	}
	for _, clusterIP := range parseAddrs(svc.Spec.ClusterIPs) { // none if headless
		for _, port := range svc.Spec.Ports {
			if protocol, ok := nft.ParseProtocol(port.Protocol); ok {
				base := route{
					frontend: frontend{netip.AddrPortFrom(clusterIP, uint16(port.Port)), protocol},
					service:  watch.Key(svc), port: port.Name, created: svc.CreationTimestamp.Time, affinity: affinityOf(svc),
				}
				endpoints := endpointsOf(all, base.family(), port.Name, node)
				routes = append(routes, internalRoute(svc, base, endpoints))
				routes = append(routes, externalRoutes(svc, base, uint16(port.NodePort), endpoints)...)
			}
		}
	}
	return routes
}

func isProxied(svc *corev1.Service) bool {
	if svc == nil {
		return false
	}
	_, handedOver := svc.Labels[otherProxyLabel]
	return !handedOver && svc.Spec.Type != corev1.ServiceTypeExternalName
}

func internalRoute(svc *corev1.Service, r route, endpoints []endpoint) route {
	r.backends = anywhere(endpoints)
	if policy := svc.Spec.InternalTrafficPolicy; policy != nil && *policy == corev1.ServiceInternalTrafficPolicyLocal {
		r.backends = onThisNode(endpoints)
	}
	return r
}

// externalRoutes offers a Service port at its node port, external addresses and load balancer.
func externalRoutes(svc *corev1.Service, r route, nodePort uint16, endpoints []endpoint) (routes []route) {
	family, port := r.family(), r.Port()
	offer := func(port uint16, addrs ...netip.Addr) {
		for _, a := range addrs {
			if r.AddrPort = netip.AddrPortFrom(a, port); r.family() == family && port != 0 {
				routes = append(routes, r)
			}
		}
	}
	// Clients in the cluster skip the load balancer, which would have found them a node with an endpoint.
	r.external, r.backends = true, anywhere(endpoints)
	if svc.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal {
		r.outside = new(onThisNode(endpoints))
	}
	offer(nodePort, netip.IPv4Unspecified(), netip.IPv6Unspecified())
	offer(port, parseAddrs(svc.Spec.ExternalIPs)...)
	sources := sourceRangesOf(svc)
	r.restricted, r.sources = len(sources) > 0, family.Only(network.ParseRanges(sources))
	offer(port, balancerAddrs(svc, port, r.protocol)...)
	return routes
}

// balancerAddrs leaves out an address that lists its ports, and not this one.
func balancerAddrs(svc *corev1.Service, port uint16, protocol nft.Protocol) []netip.Addr {
	isGranted := func(p corev1.PortStatus) bool {
		listed, _ := nft.ParseProtocol(p.Protocol)
		return p.Port == int32(port) && listed == protocol
	}
	var ips []string
	for _, ingress := range svc.Status.LoadBalancer.Ingress {
		if len(ingress.Ports) > 0 && !slices.ContainsFunc(ingress.Ports, isGranted) {
			continue
		}
		// In Proxy mode the balancer has work of its own to do, such as ending TLS.
		if svc.Spec.Type == corev1.ServiceTypeLoadBalancer && (ingress.IPMode == nil || *ingress.IPMode == corev1.LoadBalancerIPModeVIP) {
			ips = append(ips, ingress.IP)
		}
	}
	return parseAddrs(ips)
}

func sourceRangesOf(svc *corev1.Service) []string {
	if list := svc.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey]; len(svc.Spec.LoadBalancerSourceRanges) == 0 && strings.TrimSpace(list) != "" {
		return strings.Split(list, ",")
	}
	return svc.Spec.LoadBalancerSourceRanges
}

func affinityOf(svc *corev1.Service) time.Duration {
	if svc.Spec.SessionAffinity != corev1.ServiceAffinityClientIP {
		return 0
	}
	seconds := corev1.DefaultClientIPServiceAffinitySeconds
	if c := svc.Spec.SessionAffinityConfig; c != nil && c.ClientIP != nil && c.ClientIP.TimeoutSeconds != nil {
		seconds = *c.ClientIP.TimeoutSeconds
	}
	return time.Duration(seconds) * time.Second
}

// rightful picks among routes that want one frontend. Anyone may write any
// external address, so a cluster IP wins, and then the older Service.
func rightful(claims []route) route {
	return slices.MinFunc(claims, func(a, b route) int {
		return cmp.Or(
			order.FalseFirst(a.external, b.external), a.created.Compare(b.created), cmp.Compare(a.service, b.service),
			order.FalseFirst(!a.restricted, !b.restricted), // an address both external and a balancer's keeps its restriction
		)
	})
}

// parseAddrs skips what cannot be a destination, such as the cluster IP "None".
func parseAddrs(ips []string) (addrs []netip.Addr) {
	for _, ip := range ips {
		if a, err := netip.ParseAddr(ip); err == nil && a.Zone() == "" && !a.Unmap().IsUnspecified() && !a.IsLoopback() {
			addrs = append(addrs, a.Unmap())
		}
	}
	return addrs
}
