package networking

import (
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	netutils "k8s.io/utils/net"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// ServiceCIDRs are the ranges from which Services get their cluster addresses.
var ServiceCIDRs = registry.Define(registry.Kind[*networkingv1.ServiceCIDR]{
	Names:    registry.Names{Group: networkingv1.GroupName, Version: "v1", Plural: "servicecidrs"},
	Validate: validateServiceCIDR,
	Status:   registry.Status(func(s *networkingv1.ServiceCIDR) *networkingv1.ServiceCIDRStatus { return &s.Status }, nil),
	Columns: []registry.Column[*networkingv1.ServiceCIDR]{
		{Name: "CIDRs", Value: func(s *networkingv1.ServiceCIDR) any { return strings.Join(s.Spec.CIDRs, ",") }},
		{Name: "Age"},
	},
})

func validateServiceCIDR(c check.Check, s, old *networkingv1.ServiceCIDR) {
	cidrs := s.Spec.CIDRs
	c = c.Field("spec.cidrs")
	if old != nil { // addresses have been given from the old ranges, but the other family can be added
		if len(cidrs) < len(old.Spec.CIDRs) {
			c.Unchanged("", cidrs, old.Spec.CIDRs)
		}
		for i := range min(len(cidrs), len(old.Spec.CIDRs)) {
			c.Index(i).Unchanged("", cidrs[i], old.Spec.CIDRs[i])
		}
	}
	if !c.Require("", len(cidrs) > 0) || !c.MaxItems("", len(cidrs), 2) {
		return
	}
	check.Each(c, "", cidrs, func(c check.Check, cidr *string) { c.Add(validation.IsValidCIDR(c.Path(""), *cidr)) })
	if len(cidrs) == 2 {
		dual, _ := netutils.IsDualStackCIDRStrings(cidrs) // false if one is malformed
		c.That("", cidrs, dual, "may have one range of each IP family")
	}
}
