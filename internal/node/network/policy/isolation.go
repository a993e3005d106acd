//go:build linux

// Package policy enforces NetworkPolicy for the pods on one node.
//
// A pod is open until a policy selects it. From then on, in that policy's
// direction, it may only have the connections that some policy permits. Each
// end of a connection is checked by its own node.
package policy

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/node/network"
	"proa.dev/proa/internal/node/network/nft"
	"proa.dev/proa/internal/node/network/watch"
)

type direction = networkingv1.PolicyType

const (
	ingress = networkingv1.PolicyTypeIngress
	egress  = networkingv1.PolicyTypeEgress
)

// A world is what policies are judged against.
type world struct {
	policies   []*networkingv1.NetworkPolicy
	pods       map[netip.Addr]*corev1.Pod // outlines
	namespaces map[string]labels.Set
}

// An isolation lists all that one pod address may do in one direction.
type isolation struct {
	pod       netip.Addr
	direction direction
	permits   []permit
}

// A permit allows connections with some peers, to some ports.
type permit struct {
	peers peers
	ports ports
}

// peers is a group of pods, or a block of addresses, or, if zero, everyone.
type peers struct {
	group  string // identifies pods, which many isolations share
	pods   []netip.Addr
	block  netip.Prefix
	except []netip.Prefix
}

// ports is a range of ports or, if zero, all traffic.
type ports struct {
	protocol    nft.Protocol
	first, last uint16
}

// isolations decides what the pods on node may do. A pod that it leaves out may do anything.
func (w world) isolations(node string) (all []isolation) {
	slices.SortFunc(w.policies, func(a, b *networkingv1.NetworkPolicy) int { return cmp.Compare(watch.Key(a), watch.Key(b)) })
	groups := map[string][]peers{}
	for _, addr := range w.addresses(func(_ netip.Addr, pod *corev1.Pod) bool { return pod.Spec.NodeName == node }) {
		pod := w.pods[addr]
		for _, d := range []direction{ingress, egress} {
			iso, isolated := isolation{pod: addr, direction: d}, false
			for _, p := range w.policies {
				if p.Namespace != pod.Namespace || !slices.Contains(p.Spec.PolicyTypes, d) || !selector(&p.Spec.PodSelector).Matches(labels.Set(pod.Labels)) {
					continue
				}
				isolated = true
				for _, r := range rulesOf(p, d) {
					if _, done := groups[r.id]; !done {
						groups[r.id] = w.peersOf(r)
					}
					iso.permits = append(iso.permits, w.permits(r, groups[r.id], pod)...)
				}
			}
			if isolated {
				all = append(all, iso)
			}
		}
	}
	return all
}

// A rule is an ingress or an egress rule. No peers means any peer, and no ports any port.
type rule struct {
	id, namespace string
	direction     direction
	peers         []networkingv1.NetworkPolicyPeer
	ports         []networkingv1.NetworkPolicyPort
}

func rulesOf(p *networkingv1.NetworkPolicy, d direction) (rules []rule) {
	add := func(peers []networkingv1.NetworkPolicyPeer, ports []networkingv1.NetworkPolicyPort) {
		rules = append(rules, rule{fmt.Sprintf("%s/%s/%d", watch.Key(p), d, len(rules)), p.Namespace, d, peers, ports})
	}
	if d == ingress {
		for _, r := range p.Spec.Ingress {
			add(r.From, r.Ports)
		}
		return rules
	}
	for _, r := range p.Spec.Egress {
		add(r.To, r.Ports)
	}
	return rules
}

func (w world) peersOf(r rule) (all []peers) {
	if len(r.peers) == 0 {
		return []peers{{}}
	}
	for i, peer := range r.peers {
		if peer.IPBlock != nil {
			for _, block := range network.ParseRanges([]string{peer.IPBlock.CIDR}) {
				all = append(all, peers{block: block, except: network.ParseRanges(peer.IPBlock.Except)})
			}
			continue
		}
		pods, namespaces := selector(cmp.Or(peer.PodSelector, &metav1.LabelSelector{})), selector(peer.NamespaceSelector)
		all = append(all, peers{group: fmt.Sprintf("%s/%d", r.id, i), pods: w.addresses(func(_ netip.Addr, pod *corev1.Pod) bool {
			inNamespace := pod.Namespace == r.namespace
			if peer.NamespaceSelector != nil {
				namespace, known := w.namespaces[pod.Namespace]
				inNamespace = known && namespaces.Matches(namespace)
			}
			return inNamespace && pods.Matches(labels.Set(pod.Labels))
		})})
	}
	return all
}

// permits pairs each of a rule's peers with each of its ports, for the pod self.
func (w world) permits(r rule, all []peers, self *corev1.Pod) (permits []permit) {
	for _, who := range all {
		if len(r.ports) == 0 {
			permits = append(permits, permit{peers: who})
		}
		for _, port := range r.ports {
			protocol, ok := nft.ParseProtocol(ptr.Deref(port.Protocol, ""))
			switch {
			case !ok:
			case port.Port == nil:
				permits = append(permits, permit{who, ports{protocol, 0, 65535}})
			case port.Port.Type == intstr.Int:
				permits = append(permits, permit{who, ports{protocol, uint16(port.Port.IntVal), uint16(ptr.Deref(port.EndPort, port.Port.IntVal))}})
			case r.direction == egress:
				permits = append(permits, w.permitsByName(r, who, protocol, port.Port.StrVal)...)
			default:
				for _, n := range portsNamed(self, protocol, port.Port.StrVal) {
					permits = append(permits, permit{who, ports{protocol, n, n}})
				}
			}
		}
	}
	return permits
}

// permitsByName groups the pods among who by the number that each gives a port's name.
func (w world) permitsByName(r rule, who peers, protocol nft.Protocol, name string) (permits []permit) {
	candidates := who.pods
	if who.group == "" {
		candidates = w.addresses(func(a netip.Addr, _ *corev1.Pod) bool {
			return !who.block.IsValid() || who.block.Contains(a) && !network.Within(who.except, a)
		})
	}
	byNumber := map[uint16][]netip.Addr{}
	for _, a := range candidates {
		for _, n := range portsNamed(w.pods[a], protocol, name) {
			byNumber[n] = append(byNumber[n], a)
		}
	}
	for _, n := range slices.Sorted(maps.Keys(byNumber)) {
		group := fmt.Sprintln(r.id, who.group, who.block, who.except, protocol, name, n)
		permits = append(permits, permit{peers{group: group, pods: byNumber[n]}, ports{protocol, n, n}})
	}
	return permits
}

func portsNamed(pod *corev1.Pod, protocol nft.Protocol, name string) (numbers []uint16) {
	for _, c := range pod.Spec.Containers {
		for _, port := range c.Ports {
			if p, _ := nft.ParseProtocol(port.Protocol); p == protocol && port.Name == name {
				numbers = append(numbers, uint16(port.ContainerPort))
			}
		}
	}
	return numbers
}

func (w world) addresses(wanted func(netip.Addr, *corev1.Pod) bool) (addrs []netip.Addr) {
	for a, pod := range w.pods {
		if wanted(a, pod) {
			addrs = append(addrs, a)
		}
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return addrs
}

// selector matches nothing if s is nil, or malformed, which the server refuses anyway.
func selector(s *metav1.LabelSelector) labels.Selector {
	parsed, err := metav1.LabelSelectorAsSelector(s)
	if err != nil {
		return labels.Nothing()
	}
	return parsed
}
