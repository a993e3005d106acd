// Package rbac defines the kinds of rbac.authorization.k8s.io. That nobody grants more than they
// have is a rule of admission, since it needs the authorizer.
package rbac

import (
	rbacv1 "k8s.io/api/rbac/v1"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// Roles are sets of permissions within a namespace.
var Roles = registry.Define(registry.Kind[*rbacv1.Role]{
	Names:          registry.Names{Group: rbacv1.GroupName, Version: "v1", Plural: "roles", Namespaced: true},
	CreateOnUpdate: true,
	ValidName:      anyName,
	Validate: func(c check.Check, role, _ *rbacv1.Role) {
		check.Each(c, "rules", role.Rules, func(c check.Check, rule *rbacv1.PolicyRule) {
			validateRule(c, rule)
			c.That("nonResourceURLs", rule.NonResourceURLs, len(rule.NonResourceURLs) == 0, "namespaced rules cannot apply to non-resource URLs")
		})
	},
	Columns: []registry.Column[*rbacv1.Role]{{Name: "Created At"}},
})

// anyName allows whatever fits in a URL, as system:controller:job-controller does.
func anyName(string, bool) []string { return nil }

func validateRule(c check.Check, rule *rbacv1.PolicyRule) {
	c.Require("verbs", len(rule.Verbs) > 0)
	if len(rule.NonResourceURLs) > 0 {
		c.That("nonResourceURLs", rule.NonResourceURLs, len(rule.APIGroups)+len(rule.Resources)+len(rule.ResourceNames) == 0,
			"rules cannot apply to both regular resources and non-resource URLs")
		return
	}
	c.Require("apiGroups", len(rule.APIGroups) > 0)
	c.Require("resources", len(rule.Resources) > 0)
}
