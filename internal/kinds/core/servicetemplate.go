package core

import (
	corev1 "k8s.io/api/core/v1"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// A template is a Service that only describes the Services of other clusters, as the federation's do.
// Those clusters choose its addresses, IP families and node ports, unless the client has.
type template struct{ noAddress string }

// setDefaults takes the stand-in out of what a client sends back, so that no client comes to own it.
func (t template) setDefaults(s *corev1.Service) {
	if s.Spec.ClusterIP == t.noAddress {
		s.Spec.ClusterIP = ""
	}
	defaultService(s)
}

func (t template) prepare(_ *registry.Write, s, old *corev1.Service) error {
	spec, was := &s.Spec, &corev1.ServiceSpec{}
	if old != nil {
		was = &old.Spec
		shedOldType(s, was)
	}
	if !hasClusterIP(spec) {
		spec.InternalTrafficPolicy = nil
		return refusal("Service", s.Name, func(c check.Check) {
			c.Forbid("spec.clusterIP", spec.ClusterIP != "", "may not be set for ExternalName services")
		})
	}
	if spec.ClusterIP == "" && len(spec.ClusterIPs) == 0 {
		if spec.ClusterIP = was.ClusterIP; spec.ClusterIP == "" {
			spec.ClusterIP = t.noAddress
		}
	}
	return refusal("Service", s.Name, func(c check.Check) {
		chosen := *spec
		if len(spec.ClusterIPs) == 0 && spec.ClusterIP != t.noAddress {
			chosen.ClusterIPs = []string{spec.ClusterIP}
		}
		validateAddressFields(c.Field("spec"), &chosen)
		if was.ClusterIP != "" { // no member would take the change
			c.That("spec.clusterIP", spec.ClusterIP, spec.ClusterIP == was.ClusterIP, "may not change once set")
		}
	})
}
