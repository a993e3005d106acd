package rbac

import (
	"context"
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/component-helpers/auth/rbac/validation"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// CheckEscalation refuses a write to a role or a binding that would give out rights that the writer
// lacks, unless the writer has the verb escalate or bind. It accepts any other write.
func CheckEscalation(ctx context.Context, judge authorizer.UnconditionalAuthorizer, w *registry.Write) error {
	if w.InProcess || w.Object == nil || w.Resource.Group != rbacv1.GroupName || onlyOwnershipChanges(w.Object, w.Old) {
		return nil
	}
	switch obj := w.Object.(type) {
	case *rbacv1.Role:
		return checkRole(ctx, judge, w, obj.Rules)
	case *rbacv1.ClusterRole:
		// An aggregation rule can gather any role's rules, so it is worth all rights.
		if old, _ := w.Old.(*rbacv1.ClusterRole); obj.AggregationRule != nil || old != nil && old.AggregationRule != nil {
			return checkRole(ctx, judge, w, Everything())
		}
		return checkRole(ctx, judge, w, obj.Rules)
	case *rbacv1.RoleBinding:
		return checkBinding(ctx, judge, w, obj.RoleRef)
	case *rbacv1.ClusterRoleBinding:
		return checkBinding(ctx, judge, w, obj.RoleRef)
	}
	return nil
}

func checkRole(ctx context.Context, judge authorizer.UnconditionalAuthorizer, w *registry.Write, rules []rbacv1.PolicyRule) error {
	if mayUse(ctx, judge, w, "escalate", w.Resource.Plural, w.Name) {
		return nil
	}
	return checkHeld(w, rules)
}

func checkBinding(ctx context.Context, judge authorizer.UnconditionalAuthorizer, w *registry.Write, role rbacv1.RoleRef) error {
	if mayUse(ctx, judge, w, "bind", strings.ToLower(role.Kind)+"s", role.Name) {
		return nil
	}
	// A role that does not exist yet could turn out to allow anything.
	rules, err := rulesOf(w.View, role, w.Namespace)
	if err != nil {
		return err
	}
	return checkHeld(w, rules)
}

func mayUse(ctx context.Context, judge authorizer.UnconditionalAuthorizer, w *registry.Write, verb, resource, name string) bool {
	decision, _, _ := judge.Authorize(ctx, authorizer.AttributesRecord{
		User: w.User, Verb: verb, ResourceRequest: true, Namespace: w.Namespace,
		APIGroup: rbacv1.GroupName, APIVersion: "v1", Resource: resource, Name: name,
	})
	return decision == authorizer.DecisionAllow
}

func checkHeld(w *registry.Write, granted []rbacv1.PolicyRule) error {
	held, _ := Rules(w.View, w.User, w.Namespace) // a missing role only means fewer rights
	covered, lacking := validation.Covers(held, granted)
	if covered {
		return nil
	}
	return apierrors.NewForbidden(w.Resource.GroupResource(), w.Name, fmt.Errorf(
		"user %q (groups=%q) is attempting to grant RBAC permissions not currently held:\n%s", // operators match on these words
		w.User.GetName(), w.User.GetGroups(), describe(lacking)))
}

// describe lists rules that each have one verb, with a line for each thing that they apply to.
func describe(rules []rbacv1.PolicyRule) string {
	verbs := map[string][]string{}
	for _, rule := range rules {
		target := fmt.Sprintf("APIGroups:%q, Resources:%q", rule.APIGroups, rule.Resources)
		if len(rule.NonResourceURLs) > 0 {
			target = fmt.Sprintf("NonResourceURLs:%q", rule.NonResourceURLs)
		} else if len(rule.ResourceNames) > 0 {
			target += fmt.Sprintf(", ResourceNames:%q", rule.ResourceNames)
		}
		verbs[target] = append(verbs[target], rule.Verbs...)
	}
	var lines []string
	for target, list := range verbs {
		lines = append(lines, fmt.Sprintf("{%s, Verbs:%q}", target, list))
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

// onlyOwnershipChanges lets a garbage collector or an operator drop an owner or a finalizer from a
// role whose rights it does not hold. Labels don't qualify: they decide where a role is aggregated.
func onlyOwnershipChanges(obj, old store.Object) bool {
	if old == nil {
		return false
	}
	obj = store.ShallowCopy(obj)
	obj.SetOwnerReferences(old.GetOwnerReferences())
	obj.SetFinalizers(old.GetFinalizers())
	obj.SetManagedFields(old.GetManagedFields())
	obj.SetResourceVersion(old.GetResourceVersion())
	return equality.Semantic.DeepEqual(obj, old)
}
