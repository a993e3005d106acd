package rbac

import (
	"maps"
	"reflect"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/component-helpers/auth/rbac/validation"

	"proa.dev/proa/internal/store"
)

// Repairs returns the writes that bring the wanted roles and bindings back: a missing one as it is,
// and one that lacks something as a copy with that added. What an administrator added stays.
func Repairs(view *store.Snapshot, wanted []store.Object) (writes []store.Object) {
	for _, want := range wanted {
		key, _ := view.Schema().KeyOf(want)
		item := view.Get(key)
		if item == nil {
			writes = append(writes, want)
		} else if item.Object.GetAnnotations()[rbacv1.AutoUpdateAnnotationKey] != "false" {
			if repaired := repair(item.Object, want); !store.Same(repaired, item.Object) {
				writes = append(writes, repaired.DeepCopyObject().(store.Object))
			}
		}
	}
	return writes
}

func repair(have, want store.Object) store.Object {
	have = store.ShallowCopy(have)
	have.SetLabels(withEntries(have.GetLabels(), want.GetLabels()))
	have.SetAnnotations(withEntries(have.GetAnnotations(), want.GetAnnotations()))
	switch have := have.(type) {
	case *rbacv1.Role:
		have.Rules = withRules(have.Rules, want.(*rbacv1.Role).Rules)
	case *rbacv1.ClusterRole:
		repairClusterRole(have, want.(*rbacv1.ClusterRole))
	// A binding of another role has been replaced on purpose, and our subjects must not gain that role.
	case *rbacv1.RoleBinding:
		if want := want.(*rbacv1.RoleBinding); have.RoleRef == want.RoleRef {
			have.Subjects = withItems(have.Subjects, want.Subjects)
		}
	case *rbacv1.ClusterRoleBinding:
		if want := want.(*rbacv1.ClusterRoleBinding); have.RoleRef == want.RoleRef {
			have.Subjects = withItems(have.Subjects, want.Subjects)
		}
	}
	return have
}

func repairClusterRole(have, want *rbacv1.ClusterRole) {
	switch {
	case want.AggregationRule == nil:
		have.AggregationRule, have.Rules = nil, withRules(have.Rules, want.Rules)
	case have.AggregationRule == nil:
		have.AggregationRule = want.AggregationRule
	default: // its rules are the aggregation controller's to keep
		selectors := withItems(have.AggregationRule.ClusterRoleSelectors, want.AggregationRule.ClusterRoleSelectors)
		have.AggregationRule = &rbacv1.AggregationRule{ClusterRoleSelectors: selectors}
	}
}

func withRules(have, want rules) rules {
	if reflect.DeepEqual(have, want) {
		return have // the usual case, and far quicker to see than that they cover
	}
	_, missing := validation.Covers(have, want)
	return slices.Concat(have, missing)
}

func withItems[E any](have, want []E) []E {
	for _, wanted := range want {
		if !slices.ContainsFunc(have, func(e E) bool { return reflect.DeepEqual(e, wanted) }) {
			have = append(slices.Clip(have), wanted)
		}
	}
	return have
}

// withEntries keeps a value that has been changed, such as an aggregation label set to "false".
func withEntries(have, want map[string]string) map[string]string {
	merged := map[string]string{}
	maps.Copy(merged, want)
	maps.Copy(merged, have)
	return merged
}
