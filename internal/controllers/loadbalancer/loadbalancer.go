// Package loadbalancer offers LoadBalancer Services at the nodes' own addresses. Each node's proxy does the rest.
//
// All Services share those addresses, so a port can go to only one, and one plan decides for all.
package loadbalancer

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	nodeutil "k8s.io/component-helpers/node/util"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/store"
)

// Reserved are the ports that no Service may have, since it would capture another program's traffic.
type Reserved struct {
	Ports     []int
	APIServer int
	NodePorts utilnet.PortRange
}

// New returns the controller.
func New(reserved Reserved) control.Controller {
	return control.Single("service-lb", func(v *control.View) []control.Action { return plan(v, reserved) }).As("service-controller")
}

type port struct {
	number   int32
	protocol corev1.Protocol
}

func plan(v *control.View, reserved Reserved) (actions []control.Action) {
	services := workload.Filter(store.Find[*corev1.Service](v, "", store.Indexed("spec.type", string(corev1.ServiceTypeLoadBalancer))), isOurs)
	if len(services) == 0 {
		return nil
	}
	nodes := store.List[*corev1.Node](v, "")
	slices.SortStableFunc(services, func(a, b *corev1.Service) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	holders := map[port]*corev1.Service{} // a Service keeps the ports that it has, even from an older one
	for _, svc := range services {
		for _, ingress := range svc.Status.LoadBalancer.Ingress {
			for _, p := range ingress.Ports {
				holders[port{p.Port, p.Protocol}] = svc
			}
		}
	}
	for _, svc := range services {
		var ingress []corev1.LoadBalancerIngress
		if why := obstacle(svc, holders, reserved, nodes); why != "" {
			actions = append(actions, control.Warning(svc, "SyncLoadBalancerFailed", "%s; choose another port, or use the Service's node port", why))
		} else if ingress = ingressOf(v, svc, nodes); len(ingress) > 0 {
			for _, p := range svc.Spec.Ports {
				holders[port{p.Port, p.Protocol}] = svc
			}
		} else if svc.Spec.LoadBalancerIP != "" {
			actions = append(actions, control.Warning(svc, "SyncLoadBalancerFailed", "spec.loadBalancerIP is not the address of a Ready node"))
		}
		actions = append(actions, control.UpdateStatus(svc, func(svc *corev1.Service) { svc.Status.LoadBalancer.Ingress = ingress }))
	}
	return []control.Action{control.Each(actions...)}
}

// isOurs leaves alone a Service that has a class, or addresses unlike ours, which are IPs that list their ports.
func isOurs(svc *corev1.Service) bool {
	return svc.Spec.LoadBalancerClass == nil && !slices.ContainsFunc(svc.Status.LoadBalancer.Ingress, func(i corev1.LoadBalancerIngress) bool {
		return i.Hostname != "" || len(i.Ports) == 0
	})
}

// obstacle says why a Service can't have all of its ports, or returns "".
func obstacle(svc *corev1.Service, holders map[port]*corev1.Service, reserved Reserved, nodes []*corev1.Node) string {
	for _, p := range svc.Spec.Ports {
		var owner string
		switch holder := holders[port{p.Port, p.Protocol}]; {
		case int(p.Port) == reserved.APIServer:
			owner = "the API server's"
		case slices.ContainsFunc(nodes, func(n *corev1.Node) bool {
			return cmp.Or(n.Status.DaemonEndpoints.KubeletEndpoint.Port, 10250) == p.Port
		}):
			owner = "a node's own"
		case slices.Contains(reserved.Ports, int(p.Port)):
			owner = "in --load-balancer-reserved-ports"
		case reserved.NodePorts.Contains(int(p.Port)) && p.Port != p.NodePort:
			owner = "in the range of node ports"
		case holder != nil && holder != svc:
			owner = "taken by another LoadBalancer Service"
		default:
			continue
		}
		return fmt.Sprintf("Port %d/%s is %s", p.Port, p.Protocol, owner)
	}
	return ""
}

// ingressOf lists the ports with each address, and proxies serve only those. So a port that is edited into the spec
// captures nothing before it has been checked here.
func ingressOf(v *control.View, svc *corev1.Service, nodes []*corev1.Node) (ingress []corev1.LoadBalancerIngress) {
	var ports []corev1.PortStatus
	for _, p := range svc.Spec.Ports {
		ports = append(ports, corev1.PortStatus{Port: p.Port, Protocol: p.Protocol})
	}
	var addresses []netip.Addr
	for _, node := range serving(v, svc, nodes) {
		for _, a := range node.Status.Addresses {
			ip, err := netip.ParseAddr(a.Address)
			if err == nil && (a.Type == corev1.NodeInternalIP || a.Type == corev1.NodeExternalIP) && suits(svc, ip) {
				addresses = append(addresses, ip)
			}
		}
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	for _, ip := range slices.Compact(addresses) {
		ingress = append(ingress, corev1.LoadBalancerIngress{IP: ip.String(), IPMode: new(corev1.LoadBalancerIPModeVIP), Ports: ports})
	}
	return ingress
}

func suits(svc *corev1.Service, ip netip.Addr) bool {
	family := corev1.IPv6Protocol
	if ip.Is4() {
		family = corev1.IPv4Protocol
	}
	return slices.Contains(svc.Spec.IPFamilies, family) && cmp.Or(svc.Spec.LoadBalancerIP, ip.String()) == ip.String()
}

// serving returns the nodes at which a Service answers. Under the Local policy those are the ones with its pods, once there are any.
func serving(v *control.View, svc *corev1.Service, nodes []*corev1.Node) []*corev1.Node {
	nodes = workload.Filter(nodes, func(node *corev1.Node) bool {
		_, ready := nodeutil.GetNodeCondition(&node.Status, corev1.NodeReady)
		_, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]
		return ready != nil && ready.Status == corev1.ConditionTrue && !excluded
	})
	if svc.Spec.ExternalTrafficPolicy != corev1.ServiceExternalTrafficPolicyLocal || svc.Spec.LoadBalancerIP != "" {
		return nodes
	}
	hasPod := map[string]bool{}
	for _, slice := range store.Find[*discoveryv1.EndpointSlice](v, svc.Namespace, store.Label(discoveryv1.LabelServiceName, svc.Name)) {
		for _, e := range slice.Endpoints {
			if ptr.Deref(e.Conditions.Ready, true) {
				hasPod[ptr.Deref(e.NodeName, "")] = true
			}
		}
	}
	if local := workload.Filter(nodes, func(node *corev1.Node) bool { return hasPod[node.Name] }); len(local) > 0 {
		return local
	}
	return nodes
}
