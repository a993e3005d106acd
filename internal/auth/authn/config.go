package authn

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/apis/apiserver/install"

	"proa.dev/proa/internal/textfile"
)

// Config is what flags set.
type Config struct {
	// Anonymous, if nil, lets a client with no credentials reach only the paths for which IsOpen is true.
	Anonymous       *bool
	ClientCAFile    string
	FrontProxy      FrontProxy
	TokenFile       string
	BootstrapTokens bool
	OIDC            OIDC
	File            string // an AuthenticationConfiguration

	WebhookFile, WebhookVersion string
	WebhookCacheTTL             time.Duration
}

// Defaults returns the configuration of a server that is given no flags.
func Defaults() Config {
	return Config{BootstrapTokens: true, WebhookVersion: "v1beta1", WebhookCacheTTL: 2 * time.Minute}
}

// AddFlags binds flags to c.
func (c *Config) AddFlags(flags *pflag.FlagSet) {
	flags.BoolFunc("anonymous-auth", "true leaves requests without credentials to the authorizer; false refuses them all (default: allow only /readyz, /livez, /healthz and /version)",
		func(value string) error {
			enabled, err := strconv.ParseBool(value)
			c.Anonymous = &enabled
			return err
		})
	flags.StringVar(&c.ClientCAFile, "client-ca-file", c.ClientCAFile, "PEM file of the authorities, besides the cluster's own, whose client certificates name users")
	flags.StringVar(&c.TokenFile, "token-auth-file", c.TokenFile, `CSV file of fixed tokens: token,user,uid,"group,group"`)
	flags.BoolVar(&c.BootstrapTokens, "enable-bootstrap-token-auth", c.BootstrapTokens, "accept the bootstrap tokens in kube-system, with which nodes join")
	flags.StringVar(&c.File, "authentication-config", c.File, "AuthenticationConfiguration file, for OpenID providers and anonymous access")
	flags.StringVar(&c.WebhookFile, "authentication-token-webhook-config-file", c.WebhookFile, "kubeconfig of a server to ask about unknown tokens")
	flags.StringVar(&c.WebhookVersion, "authentication-token-webhook-version", c.WebhookVersion, "version of the TokenReviews sent to the webhook: v1 or v1beta1")
	flags.DurationVar(&c.WebhookCacheTTL, "authentication-token-webhook-cache-ttl", c.WebhookCacheTTL, "how long the token webhook's answers are remembered")
	c.FrontProxy.addFlags(flags)
	c.OIDC.addFlags(flags)
}

// structured returns the file that c names, with what flags say in its terms.
func (c *Config) structured() (config *apiserver.AuthenticationConfiguration, err error) {
	switch {
	case c.File == "":
		config = new(apiserver.AuthenticationConfiguration)
		if config.JWT, err = c.OIDC.structured(); err != nil {
			return nil, err
		}
	case c.OIDC.isSet():
		return nil, errors.New("--authentication-config: it replaces the --oidc flags; move them into the file's jwt list")
	default:
		if config, err = textfile.Decode[*apiserver.AuthenticationConfiguration](c.File, install.Install); err != nil {
			return nil, fmt.Errorf("%s: %w", c.source(), err)
		}
	}
	if c.Anonymous != nil {
		if config.Anonymous != nil {
			return nil, fmt.Errorf("%s: anonymous: --anonymous-auth says the same thing; keep one of them", c.source())
		}
		config.Anonymous = &apiserver.AnonymousAuthConfig{Enabled: *c.Anonymous}
	}
	if a := config.Anonymous; a != nil && !a.Enabled && len(a.Conditions) > 0 {
		return nil, fmt.Errorf("%s: anonymous.conditions: set anonymous.enabled, or remove them", c.source())
	}
	return config, nil
}

// source is where the user should look for a fault in what structured returns.
func (c *Config) source() string {
	if c.File == "" {
		return "the --oidc flags"
	}
	return "--authentication-config " + c.File
}

func anonymousPaths(config *apiserver.AnonymousAuthConfig) func(path string) bool {
	if config == nil {
		return IsOpen
	}
	return func(path string) bool {
		return config.Enabled && (len(config.Conditions) == 0 || slices.Contains(config.Conditions, apiserver.AnonymousAuthCondition{Path: path}))
	}
}

// OpenToAnyone reports whether a request with no credentials reaches the authorizer at any path.
func (a *Authenticator) OpenToAnyone() bool { return a.anonymousAt("/api/v1/secrets") }
