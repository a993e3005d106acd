package rbac

import (
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// ClusterRoles are sets of permissions that can be granted in any namespace, or in all.
var ClusterRoles = registry.Define(registry.Kind[*rbacv1.ClusterRole]{
	Names:          registry.Names{Group: rbacv1.GroupName, Version: "v1", Plural: "clusterroles"},
	CreateOnUpdate: true,
	ValidName:      anyName,
	Validate: func(c check.Check, role, _ *rbacv1.ClusterRole) {
		check.Each(c, "rules", role.Rules, validateRule)
		check.Optional(c, "aggregationRule", role.AggregationRule, func(c check.Check, rule *rbacv1.AggregationRule) {
			c.Require("clusterRoleSelectors", len(rule.ClusterRoleSelectors) > 0)
			check.Each(c, "clusterRoleSelectors", rule.ClusterRoleSelectors, func(c check.Check, selector *metav1.LabelSelector) {
				if !c.Selector("", selector) {
					c.Invalid("", selector, "invalid label selector")
				}
			})
		})
	},
	Columns: []registry.Column[*rbacv1.ClusterRole]{{Name: "Created At"}},
})
