package core

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry/check"
)

// keepAllocated gives an update the addresses and ports that it leaves out. A manifest does not have
// them, and applying it again must not take them away.
func keepAllocated(spec, was *corev1.ServiceSpec) {
	if hasClusterIP(spec) && hasClusterIP(was) {
		podspec.Fill(&spec.ClusterIP, was.ClusterIP)
		if len(spec.ClusterIPs) == 0 {
			spec.ClusterIPs = slices.Clone(was.ClusterIPs)
		}
	}
	if spec.ClusterIP != was.ClusterIP && slices.Equal(spec.ClusterIPs, was.ClusterIPs) {
		spec.ClusterIPs = nil // the client knows only the older field
	}
	if hasHealthCheck(spec) && hasHealthCheck(was) {
		podspec.Fill(&spec.HealthCheckNodePort, was.HealthCheckNodePort)
	}
	if !wantsNodePorts(spec) || !wantsNodePorts(was) {
		return
	}
	asked, byName := nodePortsOf(spec), map[string]int32{}
	for _, port := range was.Ports {
		if !asked[port.NodePort] {
			byName[port.Name] = port.NodePort
		}
	}
	for i := range spec.Ports {
		podspec.Fill(&spec.Ports[i].NodePort, byName[spec.Ports[i].Name])
	}
}

// shedOldType clears what only a Service's former type needed, so that a client can change the type
// and nothing else. What the client did change stays, for validation to refuse.
func shedOldType(s *corev1.Service, was *corev1.ServiceSpec) {
	spec := &s.Spec
	lost := func(has func(*corev1.ServiceSpec) bool) bool { return has(was) && !has(spec) }
	if lost(hasClusterIP) {
		if spec.ClusterIP == was.ClusterIP && slices.Equal(spec.ClusterIPs, was.ClusterIPs) {
			spec.ClusterIP, spec.ClusterIPs = "", nil
		}
		if slices.Equal(spec.IPFamilies, was.IPFamilies) {
			spec.IPFamilies = nil
		}
		shed(&spec.IPFamilyPolicy, was.IPFamilyPolicy)
	}
	if held := nodePortsOf(was); lost(hasNodePorts) && !slices.ContainsFunc(spec.Ports, func(p corev1.ServicePort) bool { return p.NodePort != 0 && !held[p.NodePort] }) {
		for i := range spec.Ports {
			spec.Ports[i].NodePort = 0
		}
	}
	if lost(hasHealthCheck) && spec.HealthCheckNodePort == was.HealthCheckNodePort {
		spec.HealthCheckNodePort = 0
	}
	if lost(isExposed) && spec.ExternalTrafficPolicy == was.ExternalTrafficPolicy {
		spec.ExternalTrafficPolicy = ""
	}
	if lost(isBalanced) {
		shed(&spec.AllocateLoadBalancerNodePorts, was.AllocateLoadBalancerNodePorts)
		shed(&spec.LoadBalancerClass, was.LoadBalancerClass)
		s.Status.LoadBalancer = corev1.LoadBalancerStatus{}
	}
}

func shed[V comparable](field **V, was *V) {
	if ptr.Equal(*field, was) {
		*field = nil
	}
}

// validateAddressesKept lets a Service gain or lose its second family, and change nothing else of its addresses.
func validateAddressesKept(c check.Check, spec, was *corev1.ServiceSpec) {
	validateKept(c, "clusterIPs", spec.ClusterIPs, was.ClusterIPs, spec)
	if !isHeadless(spec) && !isHeadless(was) {
		validateKept(c, "ipFamilies", spec.IPFamilies, was.IPFamilies, spec)
	}
}

func validateKept[E comparable](c check.Check, name string, list, was []E, spec *corev1.ServiceSpec) {
	for i := range min(len(list), len(was)) {
		c.Field(name).Index(i).That("", list, list[i] == was[i], "may not change once set")
	}
	if policy := *spec.IPFamilyPolicy; len(list) < len(was) {
		c.That("ipFamilyPolicy", policy, policy == corev1.IPFamilyPolicySingleStack, "must be 'SingleStack' to release the second of "+name)
	}
}
