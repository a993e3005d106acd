// Package auth decides who a caller is, and whether they may do what they ask.
package auth

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"slices"

	"github.com/spf13/pflag"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"

	"proa.dev/proa/internal/apiserver/wire"
	"proa.dev/proa/internal/auth/authn"
	"proa.dev/proa/internal/pki"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// The identities that the server issues credentials for.
const (
	// AdminUser, in AdminGroup, is who admin.kubeconfig names. Its rights come from a binding, so they can be revoked.
	AdminUser  = "kubernetes-admin"
	AdminGroup = "proa:cluster-admins"
	// SuperAdminUser, in system:masters, is for emergencies: no authorizer is asked about it.
	SuperAdminUser = "kubernetes-super-admin"
	// NodeClientUser is who the server is when it calls a node.
	NodeClientUser = "kube-apiserver-kubelet-client"
)

// Config is what flags set.
type Config struct{}

// Defaults returns the configuration of a server that is given no flags.
func Defaults() Config { return Config{} }

// AddFlags binds flags to c.
func (c *Config) AddFlags(*pflag.FlagSet) {}

// Deps are the parts of the server that Auth uses.
type Deps struct {
	Store *store.Store
	PKI   *pki.Bundle
	Log   *slog.Logger
}

// Auth guards one server.
type Auth struct{ certificates authn.Certificates }

// New reads and checks every file that config names.
func New(_ context.Context, _ Config, deps Deps) (*Auth, error) {
	return &Auth{authn.Certificates{Users: deps.PKI.CA.Pool()}}, nil
}

// Guard passes on only the requests that are authenticated and authorized.
func (a *Auth) Guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		response, known, _ := a.certificates.AuthenticateRequest(r)
		switch {
		case slices.Contains([]string{"/readyz", "/livez", "/healthz", "/version"}, r.URL.Path):
			next.ServeHTTP(w, r)
		case !known:
			wire.Fail(w, r, apierrors.NewUnauthorized("Unauthorized"))
		case !slices.Contains(response.User.GetGroups(), user.SystemPrivilegedGroup):
			wire.Fail(w, r, apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no rule allows it")))
		default:
			next.ServeHTTP(w, r.WithContext(request.WithUser(r.Context(), response.User)))
		}
	})
}

// ConnContext is for http.Server, so that a client's certificate is verified once per connection.
func (a *Auth) ConnContext(ctx context.Context, _ net.Conn) context.Context {
	return authn.ConnContext(ctx)
}

// Authorizer answers whether a user may do something.
func (a *Auth) Authorizer() authorizer.Authorizer {
	return authorizer.AuthorizerFunc(func(_ context.Context, asked authorizer.Attributes) (authorizer.Decision, string, error) {
		if slices.Contains(asked.GetUser().GetGroups(), user.SystemPrivilegedGroup) {
			return authorizer.DecisionAllow, "", nil
		}
		return authorizer.DecisionNoOpinion, "", nil
	})
}

// IssueToken fills in the status of a request for a service account's token.
func (a *Auth) IssueToken(context.Context, *registry.Write, *corev1.ServiceAccount, *authenticationv1.TokenRequest) error {
	return apierrors.NewServiceUnavailable("this server issues no tokens")
}

// Resources returns the review APIs.
func (a *Auth) Resources() []*registry.Resource { return nil }

// Paths returns the documents with which others verify service accounts' tokens.
func (a *Auth) Paths() map[string]http.Handler { return nil }

// Objects returns what start-up must write. One with a resourceVersion is an update.
func (a *Auth) Objects(_ *store.Snapshot, _ bool) []store.Object { return nil }

// Close ends background work. Call it once the last request has been answered.
func (a *Auth) Close() error { return nil }
