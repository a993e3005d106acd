package auth

import (
	"proa.dev/proa/internal/auth/authz"
	"proa.dev/proa/internal/auth/rbac"
	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/store"
)

// ForFederation returns the guard of the federation whose objects s holds. It has a's logins, limits and
// audit log, and rights of its own. It needs no closing.
func (a *Auth) ForFederation(s *store.Store) *Auth {
	federated := *a
	federated.chain, federated.root = new(authz.Latest), api.Path
	federated.chain.Store(new(authz.Federation(s)))
	return &federated
}

// FederationObjects is Objects for the federation.
func FederationObjects(view *store.Snapshot, firstStart bool) []store.Object {
	wanted := rbac.ForFederation()
	if firstStart {
		wanted = append(wanted, rbac.BindGroup(AdminGroup, "cluster-admin", AdminGroup))
	}
	return rbac.Repairs(view, wanted)
}
