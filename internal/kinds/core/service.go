package core

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
)

// services give a changing set of pods one name and one address.
func services(config Config) *registry.Resource {
	kind := registry.Kind[*corev1.Service]{
		Names:          inAll(namespaced("services", "svc")),
		CreateOnUpdate: true,
		Default:        defaultService,
		Prepare:        newAllocator(config).prepare,
		ValidName:      apivalidation.NameIsDNSLabel,
		Validate:       validateService,
		Claims:         serviceClaims,
		Deletion:       registry.Deletion[*corev1.Service]{ReturnsObject: true},
		Status:         registry.Status(func(s *corev1.Service) *corev1.ServiceStatus { return &s.Status }, validateServiceStatus),
		Streams:        []registry.Stream{proxy("ServiceProxyOptions")},
		Fields: map[string]func(*corev1.Service) string{
			"spec.clusterIP": func(s *corev1.Service) string { return s.Spec.ClusterIP },
			"spec.type":      func(s *corev1.Service) string { return string(s.Spec.Type) },
		},
		Indexes: map[string]func(*corev1.Service) []string{
			"spec.type": func(s *corev1.Service) []string { return []string{string(s.Spec.Type)} },
		},
		Columns: []registry.Column[*corev1.Service]{
			{Name: "Type", Value: func(s *corev1.Service) any { return string(s.Spec.Type) }},
			{Name: "Cluster-IP", Value: func(s *corev1.Service) any { return cmp.Or(s.Spec.ClusterIP, none) }},
			{Name: "External-IP", Value: externalAddresses},
			{Name: "Port(s)", Value: func(s *corev1.Service) any { return cmp.Or(strings.Join(mapped(s.Spec.Ports, portCell), ","), none) }},
			{Name: "Age"},
			{Name: "Selector", Wide: true, Value: func(s *corev1.Service) any { return labels.FormatLabels(s.Spec.Selector) }},
		},
	}
	if config.NoAddress != "" {
		t := template{config.NoAddress}
		kind.Default, kind.Prepare, kind.Claims = t.setDefaults, t.prepare, nil
	}
	return registry.Define(kind)
}

// Each type of Service builds on the last: a ClusterIP has an address, a NodePort adds a port on every
// node, and a LoadBalancer adds something outside that sends traffic there. An ExternalName is only a name.

func hasClusterIP(spec *corev1.ServiceSpec) bool { return spec.Type != corev1.ServiceTypeExternalName }
func isHeadless(spec *corev1.ServiceSpec) bool   { return spec.ClusterIP == corev1.ClusterIPNone }
func isBalanced(spec *corev1.ServiceSpec) bool   { return spec.Type == corev1.ServiceTypeLoadBalancer }

func hasNodePorts(spec *corev1.ServiceSpec) bool {
	return spec.Type == corev1.ServiceTypeNodePort || isBalanced(spec)
}

func isExposed(spec *corev1.ServiceSpec) bool {
	return hasNodePorts(spec) || spec.Type == corev1.ServiceTypeClusterIP && len(spec.ExternalIPs) > 0
}

// hasHealthCheck reports whether a balancer has to ask each node if it has any of the Service's pods.
func hasHealthCheck(spec *corev1.ServiceSpec) bool {
	return isBalanced(spec) && spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
}

func defaultService(s *corev1.Service) {
	spec := &s.Spec
	podspec.Fill(&spec.Type, corev1.ServiceTypeClusterIP)
	podspec.Fill(&spec.SessionAffinity, corev1.ServiceAffinityNone)
	switch spec.SessionAffinity {
	case corev1.ServiceAffinityNone:
		podspec.Drop(&spec.SessionAffinityConfig)
	case corev1.ServiceAffinityClientIP:
		podspec.FillPointer(&spec.SessionAffinityConfig, corev1.SessionAffinityConfig{})
		podspec.FillPointer(&spec.SessionAffinityConfig.ClientIP, corev1.ClientIPConfig{})
		podspec.FillPointer(&spec.SessionAffinityConfig.ClientIP.TimeoutSeconds, corev1.DefaultClientIPServiceAffinitySeconds)
	}
	for i := range spec.Ports {
		port := &spec.Ports[i]
		podspec.Fill(&port.Protocol, corev1.ProtocolTCP)
		if port.TargetPort == intstr.FromInt32(0) || port.TargetPort == intstr.FromString("") {
			port.TargetPort = intstr.FromInt32(port.Port)
		}
	}
	if isExposed(spec) {
		podspec.Fill(&spec.ExternalTrafficPolicy, corev1.ServiceExternalTrafficPolicyCluster)
	}
	if hasClusterIP(spec) {
		podspec.FillPointer(&spec.InternalTrafficPolicy, corev1.ServiceInternalTrafficPolicyCluster)
	}
	if isBalanced(spec) {
		podspec.FillPointer(&spec.AllocateLoadBalancerNodePorts, true)
		for i, ingress := range s.Status.LoadBalancer.Ingress {
			if ingress.IP != "" {
				podspec.FillPointer(&s.Status.LoadBalancer.Ingress[i].IPMode, corev1.LoadBalancerIPModeVIP)
			}
		}
	}
}

func externalAddresses(s *corev1.Service) any {
	if !hasClusterIP(&s.Spec) {
		return s.Spec.ExternalName
	}
	if !isBalanced(&s.Spec) {
		return cmp.Or(strings.Join(s.Spec.ExternalIPs, ","), none)
	}
	addresses := mapped(s.Status.LoadBalancer.Ingress, func(ingress corev1.LoadBalancerIngress) string { return cmp.Or(ingress.IP, ingress.Hostname) })
	slices.Sort(addresses)
	return cmp.Or(strings.Trim(strings.Join(append(slices.Compact(addresses), s.Spec.ExternalIPs...), ","), ","), "<pending>")
}

func portCell(port corev1.ServicePort) string {
	if port.NodePort == 0 {
		return fmt.Sprintf("%d/%s", port.Port, port.Protocol)
	}
	return fmt.Sprintf("%d:%d/%s", port.Port, port.NodePort, port.Protocol)
}
