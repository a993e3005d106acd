// Package authz asks the configured authorizers in turn. The first that allows or denies a request
// decides it, and if none does it is refused.
package authz

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"proa.dev/proa/internal/auth/node"
	"proa.dev/proa/internal/auth/rbac"
	"proa.dev/proa/internal/store"
)

// A Chain is the authorizers of a server, in order.
type Chain []link

type link struct {
	mode      string
	authorize authorizer.AuthorizerFunc
	rules     func(who user.Info, namespace string) ([]rbacv1.PolicyRule, error) // nil if it can't list them
}

// The modes.
const (
	Node        = "Node"
	RBAC        = "RBAC"
	Webhook     = "Webhook"
	AlwaysAllow = "AlwaysAllow"
	AlwaysDeny  = "AlwaysDeny"
)

// Authorize returns the first opinion. An error comes with a refusal only if it might have changed that.
func (c Chain) Authorize(ctx context.Context, asked authorizer.Attributes) (authorizer.Decision, string, error) {
	switch who := asked.GetUser(); {
	case who == nil:
		return authorizer.DecisionDeny, "", errors.New("the request has no user")
	case slices.Contains(who.GetGroups(), user.SystemPrivilegedGroup):
		return authorizer.DecisionAllow, "", nil // the way back in when the rest is broken
	}
	var reasons []string
	var failures error
	for _, l := range c {
		decision, reason, err := l.authorize(ctx, asked)
		if decision != authorizer.DecisionNoOpinion {
			return decision, reason, err
		}
		if reason != "" {
			reasons = append(reasons, reason)
		}
		failures = errors.Join(failures, err)
	}
	return authorizer.DecisionNoOpinion, strings.Join(reasons, "\n"), failures
}

// Rules lists what a user may do in a namespace. It is incomplete if a webhook has a say.
func (c Chain) Rules(who user.Info, namespace string) (all []rbacv1.PolicyRule, incomplete bool, failures error) {
	for _, l := range c {
		if l.rules == nil {
			incomplete = true
			continue
		}
		rules, err := l.rules(who, namespace)
		all, failures = append(all, rules...), errors.Join(failures, err)
	}
	return all, incomplete, failures
}

// Has reports whether the chain has an authorizer of that mode.
func (c Chain) Has(mode string) bool {
	return slices.ContainsFunc(c, func(l link) bool { return l.mode == mode })
}

// Latest is a chain that can be replaced while it is asked.
type Latest struct{ atomic.Pointer[Chain] }

// Authorize is [Chain.Authorize].
func (l *Latest) Authorize(ctx context.Context, asked authorizer.Attributes) (authorizer.Decision, string, error) {
	return l.Load().Authorize(ctx, asked)
}

// Rules is [Chain.Rules].
func (l *Latest) Rules(who user.Info, namespace string) ([]rbacv1.PolicyRule, bool, error) {
	return l.Load().Rules(who, namespace)
}

func rbacLink(s *store.Store) link {
	roles := rbac.New()
	return link{
		mode: RBAC,
		authorize: func(_ context.Context, asked authorizer.Attributes) (authorizer.Decision, string, error) {
			decision, reason := roles.Authorize(s.Snapshot(), asked)
			return decision, reason, nil
		},
		rules: func(who user.Info, namespace string) ([]rbacv1.PolicyRule, error) {
			return rbac.Rules(s.Snapshot(), who, namespace)
		},
	}
}

func nodeLink(s *store.Store) link {
	nodes := node.New()
	return link{
		mode: Node,
		authorize: func(_ context.Context, asked authorizer.Attributes) (authorizer.Decision, string, error) {
			decision, reason := nodes.Authorize(s.Snapshot(), asked)
			return decision, reason, nil
		},
		rules: func(who user.Info, _ string) ([]rbacv1.PolicyRule, error) { return nodes.Rules(who), nil },
	}
}

// constantLink has one opinion. As in stock, AlwaysDeny leaves a later authorizer free to allow.
func constantLink(mode string, decision authorizer.Decision, reason string, rules []rbacv1.PolicyRule) link {
	return link{
		mode: mode,
		authorize: func(context.Context, authorizer.Attributes) (authorizer.Decision, string, error) {
			return decision, reason, nil
		},
		rules: func(user.Info, string) ([]rbacv1.PolicyRule, error) { return rules, nil },
	}
}
