package policy

import (
	policyv1 "k8s.io/api/policy/v1"

	"proa.dev/proa/internal/registry"
)

// PodDisruptionBudgets serves poddisruptionbudgets.
var PodDisruptionBudgets = registry.Define(registry.Kind[*policyv1.PodDisruptionBudget]{
	Names:      registry.Names{Group: policyv1.GroupName, Version: "v1", Plural: "poddisruptionbudgets", Namespaced: true, Short: []string{"pdb"}},
	Generation: true,
	Status:     registry.Status(func(o *policyv1.PodDisruptionBudget) *policyv1.PodDisruptionBudgetStatus { return &o.Status }, nil),
})
