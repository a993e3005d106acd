package core

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry/check"
)

// settleFamilies decides which IP families a Service has, from whatever the client said of its
// policy, its families and its addresses. c stands for the spec. was is empty if it has had no address.
func (a allocator) settleFamilies(c check.Check, spec, was *corev1.ServiceSpec) {
	// Such a Service is only a name for endpoints that someone else writes, so any family will do.
	nameOnly := isHeadless(spec) && len(spec.Selector) == 0
	policy := corev1.IPFamilyPolicySingleStack
	if nameOnly {
		policy = corev1.IPFamilyPolicyRequireDualStack
	}
	podspec.FillPointer(&spec.IPFamilyPolicy, ptr.Deref(was.IPFamilyPolicy, policy))
	policy = *spec.IPFamilyPolicy
	sameAddresses, sameFamilies := slices.Equal(spec.ClusterIPs, was.ClusterIPs), slices.Equal(spec.IPFamilies, was.IPFamilies)

	switch {
	case policy == corev1.IPFamilyPolicyPreferDualStack && ptr.Equal(spec.IPFamilyPolicy, was.IPFamilyPolicy) && sameAddresses && sameFamilies:
		return // it stays as it is, even if the cluster has gained a family
	case policy == corev1.IPFamilyPolicySingleStack:
		if sameAddresses && len(spec.ClusterIPs) > 1 {
			spec.ClusterIPs = spec.ClusterIPs[:1]
		}
		if sameFamilies && len(spec.IPFamilies) > 1 {
			spec.IPFamilies = spec.IPFamilies[:1]
		}
		if !c.That("ipFamilyPolicy", policy, len(spec.ClusterIPs) < 2 && len(spec.IPFamilies) < 2, "must be 'RequireDualStack' or 'PreferDualStack' to have two IP families") {
			return
		}
	case len(spec.ClusterIPs) == 1 && len(was.ClusterIPs) == 2 || len(spec.IPFamilies) == 1 && len(was.IPFamilies) == 2:
		c.Invalid("ipFamilyPolicy", policy, "must be 'SingleStack' to release the second IP family")
		return
	}

	available := a.families
	if nameOnly {
		available = []corev1.IPFamily{available[0], otherFamily(available[0])}
	}
	completeFamilies(c, spec, available)
}

func completeFamilies(c check.Check, spec *corev1.ServiceSpec, available []corev1.IPFamily) {
	for i, family := range spec.IPFamilies {
		c.Field("ipFamilies").Index(i).That("", family, slices.Contains(available, family), "not configured on this cluster")
	}
	for i, address := range spec.ClusterIPs {
		if family := familyOf(address); i >= len(spec.IPFamilies) && !isHeadless(spec) {
			c.Field("clusterIPs").Index(i).That("", address, slices.Contains(available, family), string(family)+" is not configured on this cluster")
			spec.IPFamilies = append(spec.IPFamilies, family)
		}
	}
	if len(spec.IPFamilies) == 0 {
		spec.IPFamilies = []corev1.IPFamily{available[0]}
	}
	switch policy := *spec.IPFamilyPolicy; {
	case len(available) == 1:
		c.That("ipFamilyPolicy", policy, policy != corev1.IPFamilyPolicyRequireDualStack, "this cluster is not configured for dual-stack services")
	case policy != corev1.IPFamilyPolicySingleStack && len(spec.IPFamilies) == 1:
		spec.IPFamilies = append(spec.IPFamilies, otherFamily(spec.IPFamilies[0]))
	}
}

func otherFamily(family corev1.IPFamily) corev1.IPFamily {
	if family == corev1.IPv4Protocol {
		return corev1.IPv6Protocol
	}
	return corev1.IPv4Protocol
}

// validateAddressFields wants what a client says of a Service's addresses to be well formed, and to agree with itself.
func validateAddressFields(c check.Check, spec *corev1.ServiceSpec) {
	addresses := spec.ClusterIPs
	check.NilOrOneOf(c, "ipFamilyPolicy", spec.IPFamilyPolicy, corev1.IPFamilyPolicyPreferDualStack, corev1.IPFamilyPolicyRequireDualStack, corev1.IPFamilyPolicySingleStack)
	check.Distinct(c, "ipFamilies", spec.IPFamilies)
	check.Each(c, "ipFamilies", spec.IPFamilies, func(c check.Check, family *corev1.IPFamily) {
		check.OneOf(c, "", *family, corev1.IPv4Protocol, corev1.IPv6Protocol)
	})
	if len(addresses) == 0 {
		return
	}
	c.That("clusterIPs", addresses, addresses[0] == spec.ClusterIP, "first value must match `clusterIP`")
	if addresses[0] == corev1.ClusterIPNone {
		c.That("clusterIPs", addresses, len(addresses) == 1, "'None' must be the first and only value")
		return
	}
	validateOnePerFamily(c, "clusterIPs", addresses)
	for i := range min(len(addresses), len(spec.IPFamilies)) {
		c.Field("clusterIPs").Index(i).That("", addresses[i], familyOf(addresses[i]) == spec.IPFamilies[i], "must be of the family that ipFamilies has in the same place")
	}
}
