// Package rbac decides by roles and bindings. It reads them from the request's own snapshot,
// so nothing goes stale: a binding counts from the moment that its write returns.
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
	"k8s.io/utils/lru"

	kinds "proa.dev/proa/internal/kinds/rbac"
	"proa.dev/proa/internal/store"
)

// An Authorizer remembers what recent subjects are granted, until any role or binding changes.
type Authorizer struct {
	recent *lru.Cache // of remembered, by subject
}

type remembered struct {
	revision int64
	grants   []grant
}

// New returns an authorizer for the snapshots of one store.
func New() *Authorizer { return &Authorizer{lru.New(4096)} }

// Authorize allows what a rule bound to the user allows. It never denies: a later authorizer may allow.
func (a *Authorizer) Authorize(view *store.Snapshot, asked authorizer.Attributes) (authorizer.Decision, string) {
	const group = "." + rbacv1.GroupName
	revision := max(view.Changed("roles"+group), view.Changed("rolebindings"+group), view.Changed("clusterroles"+group), view.Changed("clusterrolebindings"+group))
	var missing []string
	for s := range subjects(asked.GetUser(), asked.GetNamespace()) {
		for _, g := range a.grants(view, revision, s) {
			if g.missing != nil {
				missing = append(missing, g.missing.Error())
			} else if Allows(g.rules, asked) {
				return authorizer.DecisionAllow, g.reason
			}
		}
	}
	if len(missing) > 0 {
		return authorizer.DecisionNoOpinion, "RBAC: " + strings.Join(missing, ", ")
	}
	return authorizer.DecisionNoOpinion, ""
}

func (a *Authorizer) grants(view *store.Snapshot, revision int64, s subject) []grant {
	if known, found := a.recent.Get(s); found && known.(*remembered).revision == revision {
		return known.(*remembered).grants
	}
	grants := s.grants(view)
	if len(s.name)+len(s.namespace) < 512 { // a client chooses these
		a.recent.Add(s, &remembered{revision, grants})
	}
	return grants
}

// Rules returns all that a user may do in a namespace, or everywhere if it is "". The error lists the
// bound roles that do not exist; the rules are good regardless.
func Rules(view store.Reader, who user.Info, namespace string) ([]rbacv1.PolicyRule, error) {
	var all []rbacv1.PolicyRule
	var missing []error
	for s := range subjects(who, namespace) {
		for _, g := range s.grants(view) {
			all, missing = append(all, g.rules...), append(missing, g.missing)
		}
	}
	return all, errors.Join(missing...)
}

// A subject is a user or a group, acting in a namespace or in none.
type subject struct{ kind, name, namespace string }

// subjects yields a user, and then its groups.
func subjects(who user.Info, namespace string) iter.Seq[subject] {
	return func(yield func(subject) bool) {
		more := yield(subject{rbacv1.UserKind, who.GetName(), namespace})
		for _, group := range who.GetGroups() {
			more = more && yield(subject{rbacv1.GroupKind, group, namespace})
		}
	}
}

// A grant is what one binding gives a subject.
type grant struct {
	rules   []rbacv1.PolicyRule
	missing error  // if the role does not exist
	reason  string // for a decision, which audit logs show
}

func (s subject) grants(view store.Reader) (grants []grant) {
	add := func(binding string, role rbacv1.RoleRef, namespace string) {
		rules, err := rulesOf(view, role, namespace)
		reason := "RBAC: allowed by " + binding + ` of ` + role.Kind + ` "` + role.Name + `" to ` + s.kind + ` "` + s.name + `"`
		grants = append(grants, grant{rules, err, reason})
	}
	term := store.Indexed(kinds.BySubject, kinds.Group(s.name))
	if s.kind == rbacv1.UserKind {
		term = store.Indexed(kinds.BySubject, kinds.User(s.name))
	}
	for _, b := range store.Find[*rbacv1.ClusterRoleBinding](view, "", term) {
		add(`ClusterRoleBinding "`+b.Name+`"`, b.RoleRef, "")
	}
	if s.namespace == "" {
		return grants // to the store, "" would mean the RoleBindings of every namespace
	}
	for _, b := range store.Find[*rbacv1.RoleBinding](view, s.namespace, term) {
		if b.Namespace == s.namespace {
			add(`RoleBinding "`+b.Name+"/"+s.namespace+`"`, b.RoleRef, s.namespace)
		}
	}
	return grants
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
