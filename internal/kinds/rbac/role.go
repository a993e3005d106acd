package rbac

import (
	rbacv1 "k8s.io/api/rbac/v1"

	"proa.dev/proa/internal/registry"
)

// Roles serves roles.
var Roles = registry.Define(registry.Kind[*rbacv1.Role]{
	Names:          registry.Names{Group: rbacv1.GroupName, Version: "v1", Plural: "roles", Namespaced: true},
	CreateOnUpdate: true,
	ValidName:      func(string, bool) []string { return nil },
})
