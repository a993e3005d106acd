package core

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// ResourceQuotas bound what a namespace may use in all.
var ResourceQuotas = registry.Define(registry.Kind[*corev1.ResourceQuota]{
	Names:    namespaced("resourcequotas", "quota"),
	Default:  func(q *corev1.ResourceQuota) { podspec.RoundUp(q.Spec.Hard, q.Status.Hard, q.Status.Used) },
	Validate: validateQuota,
	Deletion: registry.Deletion[*corev1.ResourceQuota]{ReturnsObject: true},
	Status: registry.Status(func(q *corev1.ResourceQuota) *corev1.ResourceQuotaStatus { return &q.Status },
		func(c check.Check, q, _ *corev1.ResourceQuota) {
			validateQuotaAmounts(c.Field("status.hard"), q.Status.Hard)
			validateQuotaAmounts(c.Field("status.used"), q.Status.Used)
		}),
	Columns: []registry.Column[*corev1.ResourceQuota]{
		{Name: "Request", Value: func(q *corev1.ResourceQuota) any { return quotaUsage(q, false) }},
		{Name: "Limit", Value: func(q *corev1.ResourceQuota) any { return quotaUsage(q, true) }},
		{Name: "Age"},
	},
})

func validateQuota(c check.Check, q, old *corev1.ResourceQuota) {
	spec := &q.Spec
	c = c.Field("spec")
	validateQuotaAmounts(c.Field("hard"), spec.Hard)
	for name, request := range spec.Hard {
		limited := "limits." + corev1.ResourceName(strings.TrimPrefix(string(name), corev1.DefaultResourceRequestsPrefix))
		if limit, set := spec.Hard[limited]; set && request.Cmp(limit) > 0 {
			c.Field("hard").Key(string(name)).Warn("", "is more than %s, so it can never be reached", limited)
		}
	}
	validateScopes(c.Field("scopes"), c.Field("scopes"), spec.Scopes, spec.Hard)
	if spec.ScopeSelector != nil {
		c := c.Field("scopeSelector.matchExpressions")
		scopes := mapped(spec.ScopeSelector.MatchExpressions, func(e corev1.ScopedResourceSelectorRequirement) corev1.ResourceQuotaScope {
			validateScopeOperator(c, e)
			return e.ScopeName
		})
		validateScopes(c, c.Field("scopeName"), scopes, spec.Hard)
	}
	if old != nil {
		c.Unchanged("scopes", setOf(spec.Scopes), setOf(old.Spec.Scopes))
	}
}

func setOf[E cmp.Ordered](list []E) []E { return slices.Compact(slices.Sorted(slices.Values(list))) }

func validateQuotaAmounts(c check.Check, amounts corev1.ResourceList) {
	for name, quantity := range amounts {
		c := c.Key(string(name))
		if podspec.ValidateResourceName(c, name) {
			c.That("", name, strings.Contains(string(name), "/") || podspec.IsStandardForQuota(name), "must be a standard resource for quota")
		}
		podspec.ValidateQuantity(c, name, quantity)
	}
}

// validateScopes wants scopes that some object can be in all of, and that have what the quota counts.
// It reports an unknown scope at each, and the rest at c.
func validateScopes(c, each check.Check, scopes []corev1.ResourceQuotaScope, hard corev1.ResourceList) {
	scopes = setOf(scopes)
	for _, scope := range scopes {
		if !check.OneOf(each, "", scope, corev1.ResourceQuotaScopeTerminating, corev1.ResourceQuotaScopeNotTerminating,
			corev1.ResourceQuotaScopeBestEffort, corev1.ResourceQuotaScopeNotBestEffort, corev1.ResourceQuotaScopePriorityClass,
			corev1.ResourceQuotaScopeCrossNamespacePodAffinity, corev1.ResourceQuotaScopeVolumeAttributesClass) {
			continue
		}
		c.That("", scopes, !slices.Contains(scopes, "Not"+scope), "conflicting scopes")
		for name := range hard {
			if podspec.IsStandardForQuota(name) && !scopeHas(scope, name) {
				c.Invalid("", scope, "unsupported scope applied to resource %s", name)
			}
		}
	}
}

func scopeHas(scope corev1.ResourceQuotaScope, name corev1.ResourceName) bool {
	switch name {
	case corev1.ResourcePersistentVolumeClaims, corev1.ResourceRequestsStorage:
		return scope == corev1.ResourceQuotaScopeVolumeAttributesClass
	case corev1.ResourcePods:
		return scope != corev1.ResourceQuotaScopeVolumeAttributesClass
	case corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceRequestsCPU, corev1.ResourceRequestsMemory, corev1.ResourceLimitsCPU, corev1.ResourceLimitsMemory:
		return scope != corev1.ResourceQuotaScopeVolumeAttributesClass && scope != corev1.ResourceQuotaScopeBestEffort
	}
	return false
}

func validateScopeOperator(c check.Check, e corev1.ScopedResourceSelectorRequirement) {
	switch e.ScopeName {
	case corev1.ResourceQuotaScopeTerminating, corev1.ResourceQuotaScopeNotTerminating, corev1.ResourceQuotaScopeBestEffort,
		corev1.ResourceQuotaScopeNotBestEffort, corev1.ResourceQuotaScopeCrossNamespacePodAffinity:
		check.OneOf(c, "operator", e.Operator, corev1.ScopeSelectorOpExists) // these have no values
	}
	switch e.Operator {
	case corev1.ScopeSelectorOpIn, corev1.ScopeSelectorOpNotIn:
		c.Require("values", len(e.Values) > 0)
	case corev1.ScopeSelectorOpExists, corev1.ScopeSelectorOpDoesNotExist:
		c.Forbid("values", len(e.Values) > 0, "may not be specified when `operator` is 'Exists' or 'DoesNotExist'")
	default:
		c.Invalid("operator", e.Operator, "must be In, NotIn, Exists or DoesNotExist")
	}
}

// quotaUsage shows either the limits that a quota bounds, or all else.
func quotaUsage(q *corev1.ResourceQuota, ofLimits bool) string {
	var cells []string
	for _, name := range slices.Sorted(maps.Keys(q.Status.Hard)) {
		if used, hard := q.Status.Used[name], q.Status.Hard[name]; strings.HasPrefix(string(name), "limits.") == ofLimits {
			cells = append(cells, fmt.Sprintf("%s: %s/%s", name, used.String(), hard.String()))
		}
	}
	return strings.Join(cells, ", ")
}
