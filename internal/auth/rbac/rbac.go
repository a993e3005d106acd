// Package rbac decides by roles and bindings. It reads them from the store's indexes on each request,
// so there is no cache to go stale: a binding counts from the moment that its write returns.
package rbac

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	kinds "proa.dev/proa/internal/kinds/rbac"
	"proa.dev/proa/internal/store"
)

// Authorize allows what a rule bound to the user allows. It never denies: a later authorizer may allow.
func Authorize(view store.Reader, asked authorizer.Attributes) (authorizer.Decision, string) {
	var missing []string
	for g := range grants(view, asked.GetUser(), asked.GetNamespace()) {
		rules, err := rulesOf(view, g.role, g.namespace)
		if err != nil {
			missing = append(missing, err.Error())
		} else if Allows(rules, asked) {
			return authorizer.DecisionAllow, g.String()
		}
	}
	if len(missing) > 0 {
		return authorizer.DecisionNoOpinion, "RBAC: " + strings.Join(missing, ", ")
	}
	return authorizer.DecisionNoOpinion, ""
}

// Rules returns all that a user may do in a namespace, or everywhere if it is "". The error lists the
// bound roles that do not exist; the rules are good regardless.
func Rules(view store.Reader, who user.Info, namespace string) ([]rbacv1.PolicyRule, error) {
	var all []rbacv1.PolicyRule
	var missing []error
	for g := range grants(view, who, namespace) {
		rules, err := rulesOf(view, g.role, g.namespace)
		all, missing = append(all, rules...), append(missing, err)
	}
	return all, errors.Join(missing...)
}

// A grant is a binding, as it applies to one subject.
type grant struct {
	namespace, binding string // a ClusterRoleBinding has no namespace
	role               rbacv1.RoleRef
	subjectKind        string
	subject            string
}

// String is the reason for a decision, which audit logs show.
func (g grant) String() string {
	binding := `ClusterRoleBinding "` + g.binding
	if g.namespace != "" {
		binding = `RoleBinding "` + g.binding + "/" + g.namespace
	}
	return "RBAC: allowed by " + binding + `" of ` + g.role.Kind + ` "` + g.role.Name + `" to ` + g.subjectKind + ` "` + g.subject + `"`
}

// grants yields the bindings that name a user, and then those that name one of its groups.
func grants(view store.Reader, who user.Info, namespace string) iter.Seq[grant] {
	return func(yield func(grant) bool) {
		naming := func(kind, subject, indexed string) bool {
			term := store.Indexed(kinds.BySubject, indexed)
			for _, b := range store.Find[*rbacv1.ClusterRoleBinding](view, "", term) {
				if !yield(grant{"", b.Name, b.RoleRef, kind, subject}) {
					return false
				}
			}
			if namespace == "" {
				return true // to the store, "" would mean the RoleBindings of every namespace
			}
			for _, b := range store.Find[*rbacv1.RoleBinding](view, namespace, term) {
				if b.Namespace == namespace && !yield(grant{namespace, b.Name, b.RoleRef, kind, subject}) {
					return false
				}
			}
			return true
		}
		if !naming(rbacv1.UserKind, who.GetName(), kinds.User(who.GetName())) {
			return
		}
		for _, group := range who.GetGroups() {
			if !naming(rbacv1.GroupKind, group, kinds.Group(group)) {
				return
			}
		}
	}
}

// rulesOf returns the rules of the role that a binding in namespace refers to.
func rulesOf(view store.Reader, ref rbacv1.RoleRef, namespace string) ([]rbacv1.PolicyRule, error) {
	switch ref.Kind {
	case "ClusterRole":
		if role := store.Get[*rbacv1.ClusterRole](view, "", ref.Name); role != nil {
			return role.Rules, nil
		}
	case "Role":
		if role := store.Get[*rbacv1.Role](view, namespace, ref.Name); role != nil {
			return role.Rules, nil
		}
	default:
		return nil, fmt.Errorf("a binding can't refer to a %s", ref.Kind)
	}
	return nil, apierrors.NewNotFound(rbacv1.Resource(strings.ToLower(ref.Kind)), ref.Name)
}

// Allows reports whether one of the rules covers a request.
func Allows(rules []rbacv1.PolicyRule, asked authorizer.Attributes) bool {
	verb, group, name := asked.GetVerb(), asked.GetAPIGroup(), asked.GetName()
	for i := range rules {
		switch rule := &rules[i]; {
		case !hasOrAll(rule.Verbs, verb):
		case !asked.IsResourceRequest():
			if coversPath(rule.NonResourceURLs, asked.GetPath()) {
				return true
			}
		case hasOrAll(rule.APIGroups, group) && coversResource(rule.Resources, asked.GetResource(), asked.GetSubresource()):
			if len(rule.ResourceNames) == 0 || slices.Contains(rule.ResourceNames, name) {
				return true
			}
		}
	}
	return false
}

func hasOrAll(list []string, wanted string) bool {
	return slices.Contains(list, wanted) || slices.Contains(list, "*")
}

// coversResource knows "*" and "*/scale". A rule for pods does not cover pods/exec, and "pods/*" is no wildcard.
func coversResource(list []string, resource, subresource string) bool {
	if subresource == "" {
		return hasOrAll(list, resource)
	}
	return hasOrAll(list, resource+"/"+subresource) || slices.Contains(list, "*/"+subresource)
}

func coversPath(list []string, path string) bool {
	return slices.ContainsFunc(list, func(pattern string) bool {
		return pattern == path || strings.HasSuffix(pattern, "*") && strings.HasPrefix(path, strings.TrimRight(pattern, "*"))
	})
}
