package quota

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission/plugin/resourcequota/apis/resourcequota"

	"proa.dev/proa/internal/store"
)

// A Limited resource may be used only where a quota allows it. Others may be unless a quota forbids it.
type Limited = resourcequota.LimitedResource

// RequireCover returns an error if a write starts to use something limited, and no quota of its
// namespace bounds that. old is nil on create.
func (m Meter) RequireCover(limited []Limited, storage string, obj, old store.Object) error {
	for _, rule := range limited {
		if (schema.GroupResource{Group: rule.APIGroup, Resource: rule.Resource}).String() != storage {
			continue
		}
		quotas := slices.DeleteFunc(store.List[*corev1.ResourceQuota](m.View, obj.GetNamespace()), func(q *corev1.ResourceQuota) bool { return !inScope(q, obj) })
		for _, name := range m.grown(storage, obj, old) {
			named := func(part string) bool { return strings.Contains(string(name), part) }
			bounds := func(q *corev1.ResourceQuota) bool { _, found := q.Spec.Hard[name]; return found }
			if slices.ContainsFunc(rule.MatchContains, named) && !slices.ContainsFunc(quotas, bounds) {
				return fmt.Errorf("insufficient quota to consume: %s", name)
			}
		}
		for _, scope := range rule.MatchScopes {
			covers := func(q *corev1.ResourceQuota) bool {
				return slices.ContainsFunc(scopesOf(q), func(r requirement) bool { return r.ScopeName == scope.ScopeName })
			}
			if meets(obj, scope) && !meets(old, scope) && !slices.ContainsFunc(quotas, covers) {
				return fmt.Errorf("insufficient quota to match these scopes: %s %s %v", scope.ScopeName, scope.Operator, scope.Values)
			}
		}
	}
	return nil
}

// grown lists, in order, what obj uses more of than old did, as far as a quota could bound it.
func (m Meter) grown(storage string, obj, old store.Object) (names []corev1.ResourceName) {
	usage := func(obj store.Object) corev1.ResourceList {
		list := corev1.ResourceList{}
		if obj != nil {
			m.measure(storage, obj, func(name corev1.ResourceName, amount resource.Quantity) { add(list, name, amount) })
		}
		return list
	}
	had := usage(old)
	for name, amount := range usage(obj) {
		if amount.Cmp(had[name]) > 0 && consumerOf(name) == storage {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
