package rbac

import (
	rbacv1 "k8s.io/api/rbac/v1"

	"proa.dev/proa/internal/registry"
)

// ClusterRoleBindings serves clusterrolebindings.
var ClusterRoleBindings = registry.Define(registry.Kind[*rbacv1.ClusterRoleBinding]{
	Names:          registry.Names{Group: rbacv1.GroupName, Version: "v1", Plural: "clusterrolebindings"},
	CreateOnUpdate: true,
	ValidName:      func(string, bool) []string { return nil },
	Indexes:        map[string]func(*rbacv1.ClusterRoleBinding) []string{BySubject: func(b *rbacv1.ClusterRoleBinding) []string { return subjectValues(b.Subjects, b.Namespace) }},
})
