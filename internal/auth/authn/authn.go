// Package authn finds out who sent a request. It tries a client certificate, then a bearer token. A
// credential that fails is refused: it never counts as having sent none.
package authn

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/request/bearertoken"
	requestunion "k8s.io/apiserver/pkg/authentication/request/union"
	"k8s.io/apiserver/pkg/authentication/request/websocket"
	tokenunion "k8s.io/apiserver/pkg/authentication/token/union"
	"k8s.io/apiserver/pkg/authentication/user"

	"proa.dev/proa/internal/auth/token"
	"proa.dev/proa/internal/pki"
	"proa.dev/proa/internal/store"
)

// IsOpen reports whether a path is one that load balancers and installers use with no credentials.
func IsOpen(path string) bool {
	return path == "/readyz" || path == "/livez" || path == "/healthz" || path == "/version"
}

// An Authenticator knows every kind of credential that a server accepts.
type Authenticator struct {
	certificates *certificates
	tokens       authenticator.Token
	requests     authenticator.Request
	audiences    authenticator.Audiences
	anonymousAt  func(path string) bool
	external     *providers
}

// New reads the files that config names. Whatever it starts ends with ctx.
func New(ctx context.Context, config Config, bundle *pki.Bundle, s *store.Store, accounts *token.Issuer) (a *Authenticator, err error) {
	a = &Authenticator{audiences: accounts.Audiences()}
	if a.certificates, err = newCertificates(config, bundle, s); err != nil {
		return nil, err
	}
	structured, err := config.structured()
	if err != nil {
		return nil, err
	}
	a.anonymousAt = anonymousPaths(structured.Anonymous)

	static, staticErr := readTokenFile(config.TokenFile)
	a.external = &providers{config: config, anonymous: structured.Anonymous, ownIssuers: accounts.Issuers()}
	externalErr := a.external.load(ctx, structured, 0)
	remote, remoteErr := config.webhook(a.audiences)
	if err := cmp.Or(staticErr, externalErr, remoteErr); err != nil {
		return nil, err
	}
	if config.BootstrapTokens {
		static = append(static, bootstrapTokens{s})
	}
	tokens := []authenticator.Token{accounts}
	for _, local := range append(static, a.external) { // good for this server, and no other audience
		tokens = append(tokens, authenticator.WrapAudienceAgnosticToken(a.audiences, local))
	}
	a.tokens = tokenunion.New(append(tokens, remote...)...)
	a.requests = requestunion.New(a.certificates, bearertoken.New(a), websocket.NewProtocolAuthenticator(a))
	return a, nil
}

// ErrNoCredentials says that a request has none, and is not for a path that may do without.
var ErrNoCredentials = errors.New("the request has no credentials")

// Authenticate returns who sent r. It takes the credentials out of r, which may be relayed to a pod.
func (a *Authenticator) Authenticate(r *http.Request) (user.Info, error) {
	response, known, err := a.requests.AuthenticateRequest(r)
	delete(r.Header, "Authorization")
	a.certificates.proxy.strip(r.Header)
	switch {
	case known:
		return response.User, nil
	case err != nil:
		return nil, err
	case a.anonymousAt(r.URL.Path):
		return &user.DefaultInfo{Name: user.Anonymous, Groups: []string{user.AllUnauthenticated}}, nil
	}
	return nil, ErrNoCredentials
}

// AuthenticateToken implements authenticator.Token. Unless ctx names others, the audience is this server.
func (a *Authenticator) AuthenticateToken(ctx context.Context, token string) (*authenticator.Response, bool, error) {
	wanted, named := authenticator.AudiencesFrom(ctx)
	if !named {
		wanted, ctx = a.audiences, authenticator.WithAudiences(ctx, a.audiences)
	}
	response, known, err := a.tokens.AuthenticateToken(ctx, token)
	if !known {
		return nil, false, err
	}
	if len(wanted.Intersect(response.Audiences)) == 0 {
		return nil, false, errors.New("the token is for another audience")
	}
	return authenticated(response), true, nil
}

// authenticated returns a copy of response whose user is in system:authenticated.
func authenticated(response *authenticator.Response) *authenticator.Response {
	who, groups := response.User, response.User.GetGroups()
	if who.GetName() == user.Anonymous || slices.Contains(groups, user.AllAuthenticated) || slices.Contains(groups, user.AllUnauthenticated) {
		return response
	}
	return &authenticator.Response{Audiences: response.Audiences, User: &user.DefaultInfo{
		Name: who.GetName(), UID: who.GetUID(), Extra: who.GetExtra(), Groups: append(slices.Clip(groups), user.AllAuthenticated),
	}}
}
