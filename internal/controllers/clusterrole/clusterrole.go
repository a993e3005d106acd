// Package clusterrole aggregates ClusterRoles. That is how a chart adds its own kinds to admin, edit and view.
package clusterrole

import (
	"reflect"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/store"
)

// New returns the controller.
func New() control.Controller { return control.For("clusterrole-aggregation", plan) }

// plan gives a role that has an aggregation rule the rules of the roles that it selects, and no others.
func plan(v *control.View, role *rbacv1.ClusterRole) []control.Action {
	if role.AggregationRule == nil {
		return nil
	}
	var rules []rbacv1.PolicyRule
	for i := range role.AggregationRule.ClusterRoleSelectors {
		selector, err := metav1.LabelSelectorAsSelector(&role.AggregationRule.ClusterRoleSelectors[i])
		if err != nil {
			continue // validation refuses it
		}
		for _, part := range store.Matching[*rbacv1.ClusterRole](v, "", selector) {
			for _, rule := range part.Rules {
				if part.Name != role.Name && !slices.ContainsFunc(rules, func(have rbacv1.PolicyRule) bool { return reflect.DeepEqual(have, rule) }) {
					rules = append(rules, rule)
				}
			}
		}
	}
	return []control.Action{control.Update(role, func(role *rbacv1.ClusterRole) { role.Rules = rules })}
}
