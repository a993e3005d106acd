// Package policy defines the stored kinds of the policy group. Eviction is a subresource of pods.
package policy

import (
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// PodDisruptionBudgets limit how many of an application's pods may be evicted at once.
var PodDisruptionBudgets = registry.Define(registry.Kind[*policyv1.PodDisruptionBudget]{
	Names:          registry.Names{Group: policyv1.GroupName, Version: "v1", Plural: "poddisruptionbudgets", Short: []string{"pdb"}, Namespaced: true},
	Generation:     true,
	RequireVersion: true,
	ValidName:      func(string, bool) []string { return nil },
	Validate: func(c check.Check, pdb, _ *policyv1.PodDisruptionBudget) {
		spec := &pdb.Spec
		c.That("spec", spec, spec.MinAvailable == nil || spec.MaxUnavailable == nil, "minAvailable and maxUnavailable cannot be both set")
		c.CountOrShare("spec.minAvailable", spec.MinAvailable)
		c.CountOrShare("spec.maxUnavailable", spec.MaxUnavailable)
		c.Selector("spec.selector", spec.Selector)
		check.NilOrOneOf(c, "spec.unhealthyPodEvictionPolicy", spec.UnhealthyPodEvictionPolicy, policyv1.AlwaysAllow, policyv1.IfHealthyBudget)
	},
	Status: registry.Status(func(pdb *policyv1.PodDisruptionBudget) *policyv1.PodDisruptionBudgetStatus { return &pdb.Status }, validateStatus),
	Columns: []registry.Column[*policyv1.PodDisruptionBudget]{
		{Name: "Min Available", Value: func(pdb *policyv1.PodDisruptionBudget) any { return limit(pdb.Spec.MinAvailable) }},
		{Name: "Max Unavailable", Value: func(pdb *policyv1.PodDisruptionBudget) any { return limit(pdb.Spec.MaxUnavailable) }},
		{Name: "Allowed Disruptions", Type: "integer", Value: func(pdb *policyv1.PodDisruptionBudget) any { return int64(pdb.Status.DisruptionsAllowed) }},
		{Name: "Age"},
	},
})

func validateStatus(c check.Check, pdb, _ *policyv1.PodDisruptionBudget) {
	c.Conditions("status.conditions", pdb.Status.Conditions)
	check.AtLeast(c, "status.disruptionsAllowed", pdb.Status.DisruptionsAllowed, 0)
	check.AtLeast(c, "status.currentHealthy", pdb.Status.CurrentHealthy, 0)
	check.AtLeast(c, "status.desiredHealthy", pdb.Status.DesiredHealthy, 0)
	check.AtLeast(c, "status.expectedPods", pdb.Status.ExpectedPods, 0)
}

func limit(value *intstr.IntOrString) string {
	if value == nil {
		return "N/A"
	}
	return value.String()
}
