//go:build linux

package dns

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A federation's hub leaves a signpost in each member: an ExternalName Service that names its zone.
// federation/dns writes it by the same names.
const (
	signpostLabel    = "proa.dev/federation" // the federation's name
	serverAnnotation = "proa.dev/dns-server"
)

// isSignpost trusts only kube-system, since a signpost decides who answers for a domain.
func isSignpost(svc *corev1.Service) bool {
	return svc.Namespace == metav1.NamespaceSystem && svc.Labels[signpostLabel] != "" && svc.Spec.Type == corev1.ServiceTypeExternalName
}

// federatedRecords answers for <service>.<namespace>.<federation>.svc, which a pod's search path makes of the
// short name. It leads to the local Service while that has a ready endpoint, and else to the nearest that has.
func (z zone) federatedRecords(name, federation, namespace, service string) (records []dns.RR, exists bool) {
	signposts := z.signposts()
	i := slices.IndexFunc(signposts, func(svc *corev1.Service) bool { return svc.Labels[signpostLabel] == federation })
	if i < 0 {
		return nil, false
	}
	target := slices.Concat([]string{service, namespace, federation, "svc"}, z.place(), []string{signposts[i].Spec.ExternalName})
	alias := &dns.CNAME{Hdr: header(name, dns.TypeCNAME), Target: dns.Fqdn(strings.Join(target, "."))}
	if local := z.service(namespace, service); local != nil && len(z.endpoints(local)) > 0 {
		alias.Target = z.nameOf(local)
	}
	return []dns.RR{alias}, true
}

// placeOf returns the labels for a node's zone and region, for its region, or for nothing.
func placeOf(node *corev1.Node) (place []string) {
	for _, key := range []string{corev1.LabelTopologyRegion, corev1.LabelTopologyZone} {
		if node == nil || node.Labels[key] == "" {
			break
		}
		place = slices.Insert(place, 0, strings.ReplaceAll(strings.ToLower(node.Labels[key]), ".", "-"))
	}
	return place
}

// hubFor returns the server of the federation whose zone holds name, if there is one.
func (z zone) hubFor(name string) netip.AddrPort {
	for _, svc := range z.signposts() {
		// Only the names of Services, so that the zone may be a domain that has others elsewhere.
		if dns.IsSubDomain(dns.Fqdn(svc.Spec.ExternalName), name) && strings.Contains(name, "."+svc.Labels[signpostLabel]+".svc.") {
			server, _ := netip.ParseAddrPort(svc.Annotations[serverAnnotation])
			return server
		}
	}
	return netip.AddrPort{}
}
