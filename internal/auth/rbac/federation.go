package rbac

import (
	"maps"
	"slices"

	"k8s.io/apiserver/pkg/authentication/user"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/store"
)

// ForFederation returns the federation's roles and bindings. It has people, and no components.
func ForFederation() []store.Object {
	roles := rolesForPeople()
	maps.Copy(roles, map[string]rules{
		"proa:federation-viewer": {allow(read, api.Group, "assignments clusters placements")},
		"proa:member-visitor":    {allow("get create update patch delete", api.Group, "clusters/proxy")},
	})
	everyone := groupNamed(user.AllAuthenticated)
	bindings := []store.Object{clusterBinding("system:basic-user", everyone), clusterBinding("system:discovery", everyone)}
	return slices.Concat(defaultRoles(roles), aggregatedRoles(), bindings)
}
