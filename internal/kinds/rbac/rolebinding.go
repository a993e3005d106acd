package rbac

import (
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// RoleBindings grant a Role or a ClusterRole within their namespace.
var RoleBindings = defineBinding("rolebindings", true, func(b *rbacv1.RoleBinding) (*rbacv1.RoleRef, []rbacv1.Subject) {
	return &b.RoleRef, b.Subjects
})

// ClusterRoleBindings grant a ClusterRole everywhere.
var ClusterRoleBindings = defineBinding("clusterrolebindings", false, func(b *rbacv1.ClusterRoleBinding) (*rbacv1.RoleRef, []rbacv1.Subject) {
	return &b.RoleRef, b.Subjects
})

// defineBinding defines either kind of binding. grant returns what one grants, and to whom.
func defineBinding[T interface {
	registry.Object
	comparable
}](plural string, namespaced bool, grant func(T) (*rbacv1.RoleRef, []rbacv1.Subject)) *registry.Resource {
	return registry.Define(registry.Kind[T]{
		Names:          registry.Names{Group: rbacv1.GroupName, Version: "v1", Plural: plural, Namespaced: namespaced},
		CreateOnUpdate: true,
		Default:        func(binding T) { defaultGrant(grant(binding)) },
		ValidName:      anyName,
		Validate: func(c check.Check, binding, old T) {
			role, subjects := grant(binding)
			validateRoleRef(c.Field("roleRef"), role, namespaced)
			check.Each(c, "subjects", subjects, func(c check.Check, s *rbacv1.Subject) { validateSubject(c, s, namespaced) })
			if old != *new(T) {
				was, _ := grant(old)
				c.That("roleRef", role, *role == *was, "cannot change roleRef") // installers match on these words
			}
		},
		Indexes: map[string]func(T) []string{BySubject: func(binding T) []string {
			_, subjects := grant(binding)
			return subjectValues(subjects, binding.GetNamespace())
		}},
		Columns: bindingColumns(grant),
	})
}

func defaultGrant(role *rbacv1.RoleRef, subjects []rbacv1.Subject) {
	podspec.Fill(&role.APIGroup, rbacv1.GroupName)
	for i := range subjects {
		if s := &subjects[i]; s.Kind == rbacv1.UserKind || s.Kind == rbacv1.GroupKind {
			podspec.Fill(&s.APIGroup, rbacv1.GroupName)
		}
	}
}

func validateRoleRef(c check.Check, role *rbacv1.RoleRef, namespaced bool) {
	check.OneOf(c, "apiGroup", role.APIGroup, rbacv1.GroupName)
	c.Is("name", role.Name, content.IsPathSegmentName)
	if namespaced {
		check.OneOf(c, "kind", role.Kind, "Role", "ClusterRole")
	} else {
		check.OneOf(c, "kind", role.Kind, "ClusterRole")
	}
}

func validateSubject(c check.Check, s *rbacv1.Subject, namespaced bool) {
	if s.Kind == rbacv1.ServiceAccountKind {
		c.Is("name", s.Name, validation.IsDNS1123Subdomain)
		check.OneOf(c, "apiGroup", s.APIGroup, "")
		c.Require("namespace", namespaced || s.Namespace != "")
		return
	}
	c.Require("name", s.Name != "")
	if check.OneOf(c, "kind", s.Kind, rbacv1.ServiceAccountKind, rbacv1.UserKind, rbacv1.GroupKind) {
		check.OneOf(c, "apiGroup", s.APIGroup, rbacv1.GroupName)
	}
}

func bindingColumns[T registry.Object](grant func(T) (*rbacv1.RoleRef, []rbacv1.Subject)) []registry.Column[T] {
	subjectsOf := func(kind string) func(T) any {
		return func(binding T) any {
			var names []string
			_, subjects := grant(binding)
			for _, s := range subjects {
				if s.Kind == kind && kind == rbacv1.ServiceAccountKind {
					names = append(names, s.Namespace+"/"+s.Name)
				} else if s.Kind == kind {
					names = append(names, s.Name)
				}
			}
			return strings.Join(names, ", ")
		}
	}
	return []registry.Column[T]{
		{Name: "Role", Value: func(binding T) any {
			role, _ := grant(binding)
			return role.Kind + "/" + role.Name
		}},
		{Name: "Age"},
		{Name: "Users", Wide: true, Value: subjectsOf(rbacv1.UserKind)},
		{Name: "Groups", Wide: true, Value: subjectsOf(rbacv1.GroupKind)},
		{Name: "ServiceAccounts", Wide: true, Value: subjectsOf(rbacv1.ServiceAccountKind)},
	}
}
