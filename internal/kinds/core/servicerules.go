package core

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation"
	netutils "k8s.io/utils/net"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry/check"
)

// validateService runs after the allocator, which has checked the addresses and their families.
func validateService(c check.Check, s, old *corev1.Service) {
	validateServiceAnnotations(c.Field("metadata.annotations"), s)
	spec := &s.Spec
	c = c.Field("spec")
	check.OneOf(c, "type", spec.Type, corev1.ServiceTypeClusterIP, corev1.ServiceTypeExternalName, corev1.ServiceTypeLoadBalancer, corev1.ServiceTypeNodePort)
	c.Labels("selector", spec.Selector)
	validateServicePorts(c, spec)
	validateTraffic(c, spec)
	validateBalancer(c, spec)
	check.Each(c, "externalIPs", spec.ExternalIPs, func(c check.Check, address *string) { validateReachable(c, "", *address) })
	if isHeadless(spec) && hasNodePorts(spec) {
		c.Field("clusterIPs").Index(0).Invalid("", spec.ClusterIP, "may not be set to 'None' for %s services", spec.Type)
	}
	if !hasClusterIP(spec) {
		const why = "may not be set for ExternalName services"
		c.Forbid("clusterIPs", len(spec.ClusterIPs) > 0, why)
		c.Forbid("ipFamilies", len(spec.IPFamilies) > 0, why)
		c.Forbid("ipFamilyPolicy", spec.IPFamilyPolicy != nil, why)
		c.Is("externalName", strings.TrimSuffix(spec.ExternalName, "."), podspec.Subdomain)
	}
	if old != nil && isBalanced(spec) && isBalanced(&old.Spec) {
		c.That("loadBalancerClass", spec.LoadBalancerClass, ptr.Equal(spec.LoadBalancerClass, old.Spec.LoadBalancerClass), "may not change once set")
		c.Forbid("healthCheckNodePort", hasHealthCheck(spec) && hasHealthCheck(&old.Spec) && spec.HealthCheckNodePort != old.Spec.HealthCheckNodePort, "field is immutable")
	}
	warnOfIgnored(c, spec)
}

func validateServicePorts(c check.Check, spec *corev1.ServiceSpec) {
	c.Require("ports", len(spec.Ports) > 0 || isHeadless(spec) || !hasClusterIP(spec))
	names, ports, nodePorts := map[string]bool{}, map[string]bool{}, map[string]bool{}
	check.Each(c, "ports", spec.Ports, func(c check.Check, port *corev1.ServicePort) {
		validatePortName(c, port.Name, len(spec.Ports))
		podspec.Once(c, "name", names, port.Name)
		podspec.Port(c, "port", port.Port)
		podspec.Protocol(c, "protocol", port.Protocol)
		podspec.PortOrName(c, "targetPort", port.TargetPort)
		check.NilOrIs(c, "appProtocol", port.AppProtocol, content.IsLabelKey)
		podspec.Once(c, "", ports, fmt.Sprintf("%d/%s", port.Port, port.Protocol))
		if port.NodePort != 0 && c.Forbid("nodePort", spec.Type == corev1.ServiceTypeClusterIP, "may not be used when `type` is 'ClusterIP'") {
			podspec.Once(c, "nodePort", nodePorts, fmt.Sprintf("%d/%s", port.NodePort, port.Protocol))
		}
	})
}

// validateTraffic checks the fields that say which endpoint a connection goes to.
func validateTraffic(c check.Check, spec *corev1.ServiceSpec) {
	check.OneOf(c, "sessionAffinity", spec.SessionAffinity, corev1.ServiceAffinityClientIP, corev1.ServiceAffinityNone)
	if spec.SessionAffinity == corev1.ServiceAffinityClientIP {
		check.NilOrBetween(c, "sessionAffinityConfig.clientIP.timeoutSeconds", spec.SessionAffinityConfig.ClientIP.TimeoutSeconds, 1, 86400)
	}
	if policy := spec.ExternalTrafficPolicy; isExposed(spec) {
		check.OneOf(c, "externalTrafficPolicy", policy, corev1.ServiceExternalTrafficPolicyCluster, corev1.ServiceExternalTrafficPolicyLocal)
	} else {
		c.That("externalTrafficPolicy", policy, policy == "", "may only be set for externally-accessible services")
	}
	check.NilOrOneOf(c, "internalTrafficPolicy", spec.InternalTrafficPolicy, corev1.ServiceInternalTrafficPolicyCluster, corev1.ServiceInternalTrafficPolicyLocal)
	check.NilOrOneOf(c, "trafficDistribution", spec.TrafficDistribution,
		corev1.ServiceTrafficDistributionPreferClose, corev1.ServiceTrafficDistributionPreferSameZone, corev1.ServiceTrafficDistributionPreferSameNode)
}

const onlyBalanced = "may only be used when `type` is 'LoadBalancer'"

func validateBalancer(c check.Check, spec *corev1.ServiceSpec) {
	const ranges = "LoadBalancerSourceRanges" // stock servers spell it with a capital
	if !isBalanced(spec) {
		c.Forbid(ranges, len(spec.LoadBalancerSourceRanges) > 0, onlyBalanced)
		c.Forbid("allocateLoadBalancerNodePorts", spec.AllocateLoadBalancerNodePorts != nil, onlyBalanced)
		c.Forbid("loadBalancerClass", spec.LoadBalancerClass != nil, onlyBalanced)
	}
	check.Each(c, ranges, spec.LoadBalancerSourceRanges, func(c check.Check, cidr *string) { validateCIDR(c, strings.TrimSpace(*cidr)) })
	check.NilOrIs(c, "loadBalancerClass", spec.LoadBalancerClass, content.IsLabelKey)
	c.That("healthCheckNodePort", spec.HealthCheckNodePort, spec.HealthCheckNodePort == 0 || hasHealthCheck(spec),
		"may only be set when `type` is 'LoadBalancer' and `externalTrafficPolicy` is 'Local'")
}

func validateCIDR(c check.Check, cidr string) bool {
	return c.Add(validation.IsValidCIDRForLegacyField(c.Path(""), cidr, true, nil))
}

func validateServiceAnnotations(c check.Check, s *corev1.Service) {
	if hints, set := s.Annotations[corev1.DeprecatedAnnotationTopologyAwareHints]; set {
		c.Key(corev1.DeprecatedAnnotationTopologyAwareHints).Warn("", "deprecated; use %s instead", corev1.AnnotationTopologyMode)
		if mode, both := s.Annotations[corev1.AnnotationTopologyMode]; both {
			c.Key(corev1.AnnotationTopologyMode).That("", mode, mode == hints, "must match "+corev1.DeprecatedAnnotationTopologyAwareHints)
		}
	}
	if ranges, set := s.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey]; set && len(s.Spec.LoadBalancerSourceRanges) == 0 {
		c := c.Key(corev1.AnnotationLoadBalancerSourceRangesKey)
		if c.Forbid("", !isBalanced(&s.Spec), onlyBalanced) && strings.TrimSpace(ranges) != "" {
			for cidr := range strings.SplitSeq(ranges, ",") {
				validateCIDR(c, strings.TrimSpace(cidr))
			}
		}
	}
}

func warnOfIgnored(c check.Check, spec *corev1.ServiceSpec) {
	warnIf := func(ignored bool, name, when string) {
		if ignored {
			c.Warn(name, "is ignored %s", when)
		}
	}
	warnIf(isHeadless(spec) && spec.LoadBalancerIP != "", "loadBalancerIP", "for headless services")
	warnIf(isHeadless(spec) && spec.SessionAffinity != corev1.ServiceAffinityNone, "sessionAffinity", "for headless services")
	warnIf((isHeadless(spec) || !hasClusterIP(spec)) && len(spec.ExternalIPs) > 0, "externalIPs", "for a service with no cluster IP")
	warnIf(hasClusterIP(spec) && spec.ExternalName != "", "externalName", `unless spec.type is "ExternalName"`)
	if ptr.Deref(spec.TrafficDistribution, "") == corev1.ServiceTrafficDistributionPreferClose {
		c.Warn("trafficDistribution", `"PreferClose" is deprecated; use "PreferSameZone"`)
	}
}

func validateServiceStatus(c check.Check, s, _ *corev1.Service) {
	const name = "status.loadBalancer.ingress"
	c.Forbid(name, len(s.Status.LoadBalancer.Ingress) > 0 && !isBalanced(&s.Spec), onlyBalanced)
	check.Each(c, name, s.Status.LoadBalancer.Ingress, func(c check.Check, ingress *corev1.LoadBalancerIngress) {
		if ingress.IP != "" {
			c.IP("ip", ingress.IP)
		}
		if c.Forbid("ipMode", ingress.IP == "" && ingress.IPMode != nil, "may not be specified when `ip` is not set") {
			check.NilOrOneOf(c, "ipMode", ingress.IPMode, corev1.LoadBalancerIPModeProxy, corev1.LoadBalancerIPModeVIP)
		}
		c.IfSet("hostname", ingress.Hostname, podspec.Subdomain)
		c.That("hostname", ingress.Hostname, netutils.ParseIPSloppy(ingress.Hostname) == nil, "must be a DNS name, not an IP address")
	})
}
