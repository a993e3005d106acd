package rbac

import (
	rbacv1 "k8s.io/api/rbac/v1"

	"proa.dev/proa/internal/registry"
)

// RoleBindings serves rolebindings.
var RoleBindings = registry.Define(registry.Kind[*rbacv1.RoleBinding]{
	Names:          registry.Names{Group: rbacv1.GroupName, Version: "v1", Plural: "rolebindings", Namespaced: true},
	CreateOnUpdate: true,
	ValidName:      func(string, bool) []string { return nil },
	Indexes:        map[string]func(*rbacv1.RoleBinding) []string{BySubject: func(b *rbacv1.RoleBinding) []string { return subjectValues(b.Subjects, b.Namespace) }},
})
