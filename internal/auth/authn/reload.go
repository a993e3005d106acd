package authn

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	tokenunion "k8s.io/apiserver/pkg/authentication/token/union"
	"k8s.io/apiserver/plugin/pkg/authenticator/token/oidc"
)

// warmUp is how long new providers have to fetch their keys while the old ones still answer. It has an end, so that a
// provider that is down can't delay the removal of another.
const warmUp = 10 * time.Second

// providers are the OpenID providers, which can change while the server runs.
type providers struct {
	config     Config
	anonymous  *apiserver.AnonymousAuthConfig // as it was at the start
	ownIssuers []string
	current    atomic.Pointer[providerSet]
}

type providerSet struct {
	authenticator.Token
	stop func()
}

func (p *providers) AuthenticateToken(ctx context.Context, token string) (*authenticator.Response, bool, error) {
	return p.current.Load().AuthenticateToken(ctx, token)
}

func (p *providers) load(ctx context.Context, config *apiserver.AuthenticationConfiguration, patience time.Duration) error {
	ctx, stop := context.WithCancel(ctx)
	all, err := p.config.providers(ctx, config, p.ownIssuers)
	if err != nil {
		stop()
		return err
	}
	_ = wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, patience, true, func(context.Context) (bool, error) {
		return !slices.ContainsFunc(all, func(one oidc.AuthenticatorTokenWithHealthCheck) bool { return one.HealthCheck() != nil }), nil
	})
	var tokens []authenticator.Token
	for _, one := range all {
		tokens = append(tokens, one)
	}
	if old := p.current.Swap(&providerSet{tokenunion.New(tokens...), stop}); old != nil {
		time.AfterFunc(time.Minute, old.stop) // requests in flight may be fetching keys
	}
	return nil
}

// Reload reads --authentication-config again. Whatever it starts ends with ctx.
func (a *Authenticator) Reload(ctx context.Context) error {
	p := a.external
	config, err := p.config.structured()
	if err != nil {
		return err
	}
	if !reflect.DeepEqual(config.Anonymous, p.anonymous) {
		return fmt.Errorf("%s: anonymous: a change needs a restart", p.config.source())
	}
	return p.load(ctx, config, warmUp)
}
