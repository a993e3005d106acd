// Package auth decides who a caller is, and whether they may do what they ask. Guard is the path that
// each request takes; the packages below this one are its steps.
package auth

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/pflag"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"proa.dev/proa/internal/audit"
	"proa.dev/proa/internal/auth/authn"
	"proa.dev/proa/internal/auth/authz"
	"proa.dev/proa/internal/auth/fairness"
	"proa.dev/proa/internal/auth/rbac"
	"proa.dev/proa/internal/auth/review"
	"proa.dev/proa/internal/auth/token"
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
type Config struct {
	Authentication authn.Config
	Tokens         token.Config
	Authorization  authz.Config
	Fairness       fairness.Config
	Audit          audit.Config
}

// Defaults returns the configuration of a server that is given no flags.
func Defaults() Config {
	return Config{authn.Defaults(), token.Defaults(), authz.Defaults(), fairness.Defaults(), audit.Defaults()}
}

// AddFlags binds flags to c.
func (c *Config) AddFlags(flags *pflag.FlagSet) {
	c.Authentication.AddFlags(flags)
	c.Tokens.AddFlags(flags)
	c.Authorization.AddFlags(flags)
	c.Fairness.AddFlags(flags)
	c.Audit.AddFlags(flags)
}

// Deps are the parts of the server that Auth uses.
type Deps struct {
	Store   *store.Store
	PKI     *pki.Bundle
	Metrics prometheus.Registerer
	Log     *slog.Logger
}

// Auth guards one server.
type Auth struct {
	log           *slog.Logger
	issuer        *token.Issuer
	authenticator *authn.Authenticator
	chain         *authz.Latest
	watched       []*watchedFile
	limiter       *fairness.Limiter // nil if there is no limit
	auditor       *audit.Auditor    // nil if there is no policy
	root          string            // what the guarded URLs start with
	stop          context.CancelFunc
}

// New reads and checks every file that config names. Any fault in one is an error.
func New(ctx context.Context, config Config, deps Deps) (*Auth, error) {
	// Requests still need their keys while the server drains, so only Close stops what starts here.
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	a := &Auth{log: deps.Log, chain: new(authz.Latest), stop: stop}
	if err := a.load(ctx, config, deps); err != nil {
		return nil, errors.Join(err, a.Close())
	}
	return a, nil
}

func (a *Auth) load(ctx context.Context, config Config, deps Deps) (err error) {
	if a.issuer, err = token.New(config.Tokens, deps.PKI.ServiceAccountKey, deps.Store); err != nil {
		return err
	}
	a.watch(ctx, config, deps) // first, so that no change is missed
	if a.authenticator, err = authn.New(ctx, config.Authentication, deps.PKI, deps.Store, a.issuer); err != nil {
		return err
	}
	if err := a.loadChain(config.Authorization, deps.Store); err != nil {
		return err
	}
	if a.limiter, err = fairness.New(config.Fairness, deps.Store); err != nil {
		return err
	} else if a.limiter != nil {
		deps.Metrics.MustRegister(a.limiter)
	}
	a.auditor, err = audit.New(config.Audit)
	return err
}

func (a *Auth) loadChain(config authz.Config, s *store.Store) error {
	chain, err := authz.New(config, s)
	if err != nil {
		return err
	}
	if chain.Has(authz.AlwaysAllow) && a.authenticator.OpenToAnyone() {
		return errors.New("anonymous access and the authorization mode AlwaysAllow would give the cluster to anyone; drop one of them")
	}
	a.chain.Store(&chain)
	return nil
}

// AuditWrites has the writes of the server's own controllers recorded too.
func (a *Auth) AuditWrites(reg *registry.Registry) {
	if a.auditor != nil {
		reg.Witness = a.auditor.At(a.root).Witness
	}
}

// ConnContext is for http.Server, so that a client's certificate is verified once per connection.
func (a *Auth) ConnContext(ctx context.Context, _ net.Conn) context.Context {
	return authn.ConnContext(ctx)
}

// Authorizer answers whether a user may do something.
func (a *Auth) Authorizer() authorizer.Authorizer {
	return authorizer.AuthorizerFunc(a.chain.Authorize)
}

// IssueToken fills in the status of a request for a service account's token.
func (a *Auth) IssueToken(ctx context.Context, w *registry.Write, account *corev1.ServiceAccount, request *authenticationv1.TokenRequest) error {
	return a.issuer.Issue(ctx, w, account, request)
}

// SecretToken returns the token to keep in a Secret of type kubernetes.io/service-account-token.
func (a *Auth) SecretToken(account *corev1.ServiceAccount, secret *corev1.Secret) (string, error) {
	return a.issuer.ForSecret(account, secret)
}

// Resources returns the review APIs.
func (a *Auth) Resources() []*registry.Resource { return review.Resources(a.authenticator, a.chain) }

// Paths returns the documents with which others verify service accounts' tokens.
func (a *Auth) Paths() map[string]http.Handler { return a.issuer.Paths() }

// Objects returns what start-up must write. One with a resourceVersion is an update.
func (a *Auth) Objects(view *store.Snapshot, firstStart bool) []store.Object {
	wanted := append(slices.Concat(rbac.Defaults(), rbac.ForJoining()), rbac.BindUser("proa:node-client", "system:kubelet-api-admin", NodeClientUser))
	if firstStart { // and never again, so that deleting it revokes admin.kubeconfig for good
		wanted = append(wanted, rbac.BindGroup(AdminGroup, "cluster-admin", AdminGroup))
	}
	return slices.Concat(rbac.Repairs(view, wanted), fairness.Repairs(view), a.forExtensions(view))
}

// forExtensions returns the ConfigMap from which aggregated servers learn whom to trust, unless it is up to date.
func (a *Auth) forExtensions(view *store.Snapshot) []store.Object {
	want := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "extension-apiserver-authentication"}}
	if have := store.Get[*corev1.ConfigMap](view, want.Namespace, want.Name); have != nil {
		want = have.DeepCopy()
	}
	data := a.authenticator.ForExtensions()
	if maps.Equal(want.Data, data) {
		return nil
	}
	want.Data = data
	return []store.Object{want}
}

// Close sends the last audit events and ends background work. Call it once the last request has been answered.
func (a *Auth) Close() error {
	defer a.stop()
	if a.auditor == nil {
		return nil
	}
	return a.auditor.Close()
}
