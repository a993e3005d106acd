package rbac

import (
	rbacv1 "k8s.io/api/rbac/v1"

	"proa.dev/proa/internal/registry"
)

// ClusterRoles serves clusterroles.
var ClusterRoles = registry.Define(registry.Kind[*rbacv1.ClusterRole]{
	Names:          registry.Names{Group: rbacv1.GroupName, Version: "v1", Plural: "clusterroles"},
	CreateOnUpdate: true,
	ValidName:      func(string, bool) []string { return nil },
})
