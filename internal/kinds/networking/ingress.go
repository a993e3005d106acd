// Package networking defines the kinds of networking.k8s.io.
package networking

import (
	"cmp"
	"math"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	netutils "k8s.io/utils/net"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// Ingresses route HTTP requests from outside the cluster to Services.
var Ingresses = registry.Define(registry.Kind[*networkingv1.Ingress]{
	Names:      registry.Names{Group: networkingv1.GroupName, Version: "v1", Plural: "ingresses", Short: []string{"ing"}, Namespaced: true},
	Generation: true,
	Validate:   validateIngress,
	Status:     registry.Status(func(ing *networkingv1.Ingress) *networkingv1.IngressStatus { return &ing.Status }, validateIngressStatus),
	Columns: []registry.Column[*networkingv1.Ingress]{
		{Name: "Class", Value: func(ing *networkingv1.Ingress) any { return ptr.Deref(ing.Spec.IngressClassName, "<none>") }},
		{Name: "Hosts", Value: ingressHosts},
		{Name: "Address", Value: ingressAddresses},
		{Name: "Ports", Value: ingressPorts},
		{Name: "Age"},
	},
})

const classAnnotation = "kubernetes.io/ingress.class"

func validateIngress(c check.Check, ing, old *networkingv1.Ingress) {
	spec := &ing.Spec
	if class, annotated := ing.Annotations[classAnnotation]; annotated && old == nil {
		if spec.IngressClassName == nil {
			c.Warn("", "annotation %q is deprecated, please use 'spec.ingressClassName' instead", classAnnotation)
		} else {
			c.That("annotations."+classAnnotation, class, class == *spec.IngressClassName, "must match `ingressClassName` when both are specified")
		}
	}
	c = c.Field("spec")
	c.That("", spec.Rules, len(spec.Rules) > 0 || spec.DefaultBackend != nil, "either `defaultBackend` or `rules` must be specified")
	check.NilOrIs(c, "ingressClassName", spec.IngressClassName, validation.IsDNS1123Subdomain)
	check.Optional(c, "defaultBackend", spec.DefaultBackend, validateBackend)
	check.Each(c, "tls", spec.TLS, func(c check.Check, tls *networkingv1.IngressTLS) {
		check.All(c, "hosts", tls.Hosts, isHostPattern)
		c.IfSet("secretName", tls.SecretName, validation.IsDNS1123Subdomain)
	})
	check.Each(c, "rules", spec.Rules, func(c check.Check, rule *networkingv1.IngressRule) {
		c.IfSet("host", rule.Host, isHostPattern)
		c.That("host", rule.Host, netutils.ParseIPSloppy(rule.Host) == nil, "must be a DNS name, not an IP address")
		if rule.HTTP != nil && c.Require("http.paths", len(rule.HTTP.Paths) > 0) {
			check.Each(c, "http.paths", rule.HTTP.Paths, validatePath)
		}
	})
}

func isHostPattern(host string) []string {
	if strings.Contains(host, "*") {
		return validation.IsWildcardDNS1123Subdomain(host)
	}
	return validation.IsDNS1123Subdomain(host)
}

func validatePath(c check.Check, p *networkingv1.HTTPIngressPath) {
	validateBackend(c.Field("backend"), &p.Backend)
	kind := ptr.Deref(p.PathType, "")
	if !check.OneOf(c, "pathType", kind, networkingv1.PathTypeExact, networkingv1.PathTypeImplementationSpecific, networkingv1.PathTypePrefix) {
		return
	}
	literal := kind != networkingv1.PathTypeImplementationSpecific
	c.That("path", p.Path, strings.HasPrefix(p.Path, "/") || p.Path == "" && !literal, "must be an absolute path")
	if !literal {
		return
	}
	for _, ambiguous := range []string{"//", "/./", "/../", "%2f", "%2F"} { // proxies disagree on what these mean
		c.That("path", p.Path, !strings.Contains(p.Path, ambiguous), "must not contain '"+ambiguous+"'")
	}
	c.That("path", p.Path, !strings.HasSuffix(p.Path, "/.") && !strings.HasSuffix(p.Path, "/.."), "must not end in '/.' or '/..'")
}

func validateBackend(c check.Check, backend *networkingv1.IngressBackend) {
	if !c.That("", field.OmitValueType{}, (backend.Service == nil) != (backend.Resource == nil), "must have one of service and resource") {
		return
	}
	if ref := backend.Resource; ref != nil {
		validateReference(c.Field("resource"), ref.APIGroup, ref.Kind, ref.Name)
		return
	}
	port := backend.Service.Port
	c.Is("service.name", backend.Service.Name, validation.IsDNS1123Label)
	if c.That("", port, (port.Name == "") != (port.Number == 0), "must have one of a port's name and its number") {
		c.IfSet("service.port.name", port.Name, validation.IsValidPortName)
		check.Between(c, "service.port.number", cmp.Or(port.Number, 1), 1, math.MaxUint16)
	}
}

func validateReference(c check.Check, group *string, kind, name string) {
	check.NilOrIs(c, "apiGroup", group, validation.IsDNS1123Subdomain)
	c.Is("kind", kind, content.IsPathSegmentName)
	c.Is("name", name, content.IsPathSegmentName)
}

func validateIngressStatus(c check.Check, ing, _ *networkingv1.Ingress) {
	check.Each(c, "status.loadBalancer.ingress", ing.Status.LoadBalancer.Ingress, func(c check.Check, point *networkingv1.IngressLoadBalancerIngress) {
		if point.IP != "" {
			c.IP("ip", point.IP)
		}
		c.IfSet("hostname", point.Hostname, validation.IsDNS1123Subdomain)
		c.That("hostname", point.Hostname, netutils.ParseIPSloppy(point.Hostname) == nil, "must be a DNS name, not an IP address")
	})
}

func ingressHosts(ing *networkingv1.Ingress) any {
	var hosts []string
	for _, rule := range ing.Spec.Rules {
		if rule.Host != "" {
			hosts = append(hosts, rule.Host)
		}
	}
	return cmp.Or(registry.FirstFew(hosts), "*")
}

func ingressAddresses(ing *networkingv1.Ingress) any {
	addresses := sets.New[string]()
	for _, point := range ing.Status.LoadBalancer.Ingress {
		addresses.Insert(cmp.Or(point.IP, point.Hostname))
	}
	return strings.Join(sets.List(addresses.Delete("")), ",")
}

func ingressPorts(ing *networkingv1.Ingress) any {
	if len(ing.Spec.TLS) > 0 {
		return "80, 443"
	}
	return "80"
}
