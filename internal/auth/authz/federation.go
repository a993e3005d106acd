package authz

import (
	"context"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/store"
)

// Federation returns the chain of the federation whose objects s holds. It has none of the configured
// authorizers, since they could not tell a request there from one to the local cluster.
func Federation(s *store.Store) Chain {
	roles := rbacLink(s)
	limits := link{
		authorize: func(ctx context.Context, asked authorizer.Attributes) (authorizer.Decision, string, error) {
			if reason := outOfBounds(ctx, roles, asked); reason != "" {
				return authorizer.DecisionDeny, reason, nil
			}
			return authorizer.DecisionNoOpinion, "", nil
		},
		rules: func(user.Info, string) ([]rbacv1.PolicyRule, error) { return nil, nil },
	}
	return Chain{limits, roles}
}

// outOfBounds returns why no binding can allow a request, or "".
func outOfBounds(ctx context.Context, roles link, asked authorizer.Attributes) string {
	// A chart's binding is meant for an account in the members, not for its namesake in the hub's own cluster.
	if strings.HasPrefix(asked.GetUser().GetName(), "system:") {
		return "a cluster's service accounts, nodes and components have no rights in the federation"
	}
	if asked.GetAPIGroup() != "" || asked.GetResource() != "secrets" || asked.GetNamespace() != api.Namespace {
		return ""
	}
	// The roles edit and admin cover every Secret, and these are the keys to whole clusters.
	joining := authorizer.AttributesRecord{User: asked.GetUser(), Verb: "update", APIGroup: api.Group, Resource: "clusters", ResourceRequest: true}
	if decision, _, _ := roles.authorize(ctx, joining); decision != authorizer.DecisionAllow {
		return "the members' credentials are only for those who may update clusters." + api.Group
	}
	return ""
}
