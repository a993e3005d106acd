package networking

import (
	"math"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// NetworkPolicies say which connections the pods that they select may accept and make.
var NetworkPolicies = registry.Define(registry.Kind[*networkingv1.NetworkPolicy]{
	Names:      registry.Names{Group: networkingv1.GroupName, Version: "v1", Plural: "networkpolicies", Short: []string{"netpol"}, Namespaced: true},
	Generation: true,
	Default:    defaultPolicy,
	Validate:   validatePolicy,
	Columns: []registry.Column[*networkingv1.NetworkPolicy]{
		{Name: "Pod-Selector", Value: func(p *networkingv1.NetworkPolicy) any { return metav1.FormatLabelSelector(&p.Spec.PodSelector) }},
		{Name: "Age"},
	},
})

func defaultPolicy(policy *networkingv1.NetworkPolicy) {
	spec := &policy.Spec
	if len(spec.PolicyTypes) == 0 {
		spec.PolicyTypes = []networkingv1.PolicyType{networkingv1.PolicyTypeIngress}
		if len(spec.Egress) > 0 {
			spec.PolicyTypes = append(spec.PolicyTypes, networkingv1.PolicyTypeEgress)
		}
	}
	defaultPorts := func(ports []networkingv1.NetworkPolicyPort) {
		for i := range ports {
			podspec.FillPointer(&ports[i].Protocol, corev1.ProtocolTCP)
		}
	}
	for _, rule := range spec.Ingress {
		defaultPorts(rule.Ports)
	}
	for _, rule := range spec.Egress {
		defaultPorts(rule.Ports)
	}
}

func validatePolicy(c check.Check, policy, _ *networkingv1.NetworkPolicy) {
	spec := &policy.Spec
	c.Selector("spec.podSelector", &spec.PodSelector)
	check.Each(c, "spec.ingress", spec.Ingress, func(c check.Check, rule *networkingv1.NetworkPolicyIngressRule) {
		check.Each(c, "ports", rule.Ports, validatePolicyPort)
		check.Each(c, "from", rule.From, validatePeer)
	})
	check.Each(c, "spec.egress", spec.Egress, func(c check.Check, rule *networkingv1.NetworkPolicyEgressRule) {
		check.Each(c, "ports", rule.Ports, validatePolicyPort)
		check.Each(c, "to", rule.To, validatePeer)
	})
	c.MaxItems("spec.policyTypes", len(spec.PolicyTypes), 2)
	check.Each(c, "spec.policyTypes", spec.PolicyTypes, func(c check.Check, direction *networkingv1.PolicyType) {
		check.OneOf(c, "", *direction, networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress)
	})
}

func validatePolicyPort(c check.Check, p *networkingv1.NetworkPolicyPort) {
	check.NilOrOneOf(c, "protocol", p.Protocol, corev1.ProtocolTCP, corev1.ProtocolUDP, corev1.ProtocolSCTP)
	if p.Port != nil && p.Port.Type == intstr.Int {
		check.Between(c, "port", p.Port.IntVal, 1, math.MaxUint16)
		check.NilOrBetween(c, "endPort", p.EndPort, max(1, p.Port.IntVal), math.MaxUint16)
		return
	}
	if p.Port != nil {
		c.Is("port", p.Port.StrVal, validation.IsValidPortName)
	}
	c.That("endPort", p.EndPort, p.EndPort == nil, "may only be specified when `port` is a number")
}

func validatePeer(c check.Check, peer *networkingv1.NetworkPolicyPeer) {
	c.Selector("podSelector", peer.PodSelector)
	c.Selector("namespaceSelector", peer.NamespaceSelector)
	check.Optional(c, "ipBlock", peer.IPBlock, validateBlock)
	if peer.PodSelector != nil || peer.NamespaceSelector != nil {
		c.Forbid("", peer.IPBlock != nil, "may not specify both ipBlock and a selector")
	} else if peer.IPBlock == nil {
		c.Required("", "must specify a peer")
	}
}

func validateBlock(c check.Check, block *networkingv1.IPBlock) {
	parse := func(c check.Check, cidr string) (netip.Prefix, bool) {
		prefix, _ := netip.ParsePrefix(cidr) // the next line reports what is wrong with it
		return prefix, c.Add(validation.IsValidCIDRForLegacyField(c.Path(""), cidr, true, nil))
	}
	whole, valid := parse(c.Field("cidr"), block.CIDR)
	check.Each(c, "except", block.Except, func(c check.Check, cidr *string) {
		if part, ok := parse(c, *cidr); ok && valid {
			c.That("", *cidr, whole.Contains(part.Addr()) && part.Bits() > whole.Bits(), "must be a strict subset of `cidr`")
		}
	})
}
