package authz

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/apis/apiserver/install"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/authorization/cel"
	webhookutil "k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/apiserver/plugin/pkg/authorizer/webhook"
	"k8s.io/apiserver/plugin/pkg/authorizer/webhook/metrics"

	"proa.dev/proa/internal/auth/rbac"
	"proa.dev/proa/internal/store"
	"proa.dev/proa/internal/textfile"
)

// Config is what flags set.
type Config struct {
	Modes []string // Node and RBAC, by default
	File  string   // an AuthorizationConfiguration, instead of the other fields

	WebhookFile, WebhookVersion    string
	AuthorizedTTL, UnauthorizedTTL time.Duration
}

// Defaults returns the configuration of a server that is given no flags.
func Defaults() Config {
	return Config{WebhookVersion: "v1beta1", AuthorizedTTL: 5 * time.Minute, UnauthorizedTTL: 30 * time.Second}
}

// AddFlags binds flags to c.
func (c *Config) AddFlags(flags *pflag.FlagSet) {
	flags.StringSliceVar(&c.Modes, "authorization-mode", c.Modes, "authorizers to ask, in order, from Node, RBAC, Webhook, AlwaysAllow and AlwaysDeny (default Node,RBAC)")
	flags.StringVar(&c.File, "authorization-config", c.File, "AuthorizationConfiguration file, instead of the other --authorization flags")
	flags.StringVar(&c.WebhookFile, "authorization-webhook-config-file", c.WebhookFile, "kubeconfig of the server that the mode Webhook asks")
	flags.StringVar(&c.WebhookVersion, "authorization-webhook-version", c.WebhookVersion, "version of the SubjectAccessReviews sent to the webhook: v1 or v1beta1")
	flags.DurationVar(&c.AuthorizedTTL, "authorization-webhook-cache-authorized-ttl", c.AuthorizedTTL, "how long to remember what it allows")
	flags.DurationVar(&c.UnauthorizedTTL, "authorization-webhook-cache-unauthorized-ttl", c.UnauthorizedTTL, "how long to remember what it does not allow")
}

func modes() []string { return []string{Node, RBAC, Webhook, AlwaysAllow, AlwaysDeny} }

// New reads the files that config names.
func New(config Config, s *store.Store) (chain Chain, err error) {
	source, read := "--authorization-mode", config.fromFlags
	if config.File != "" {
		source, read = "--authorization-config "+config.File, config.fromFile
	}
	entries, err := read()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	for _, entry := range entries {
		switch entry.Type {
		case Node:
			chain = append(chain, nodeLink(s))
		case RBAC:
			chain = append(chain, rbacLink(s))
		case AlwaysAllow:
			chain = append(chain, constantLink(AlwaysAllow, authorizer.DecisionAllow, "", rbac.Everything()))
		case AlwaysDeny:
			chain = append(chain, constantLink(AlwaysDeny, authorizer.DecisionNoOpinion, "Everything is forbidden.", nil))
		default:
			remote, err := newWebhook(entry.Name, entry.Webhook)
			if err != nil {
				return nil, fmt.Errorf("%s: the webhook %q: %w", source, entry.Name, err)
			}
			chain = append(chain, link{mode: Webhook, authorize: remote.Authorize})
		}
	}
	return chain, nil
}

func (c *Config) fromFile() ([]apiserver.AuthorizerConfiguration, error) {
	if d := Defaults(); len(c.Modes) > 0 || c.WebhookFile != "" || c.WebhookVersion != d.WebhookVersion || c.AuthorizedTTL != d.AuthorizedTTL || c.UnauthorizedTTL != d.UnauthorizedTTL {
		return nil, errors.New("it replaces the other --authorization flags; move them into the file")
	}
	config, err := textfile.Decode[*apiserver.AuthorizationConfiguration](c.File, install.Install)
	if err != nil {
		return nil, err
	}
	faults := validation.ValidateAuthorizationConfiguration(cel.NewDefaultCompiler(), nil, config, sets.New(modes()...), sets.New(Webhook))
	return config.Authorizers, faults.ToAggregate()
}

func (c *Config) fromFlags() (entries []apiserver.AuthorizerConfiguration, err error) {
	chosen := c.Modes
	if len(chosen) == 0 {
		chosen = []string{Node, RBAC}
	}
	if slices.Contains(chosen, Webhook) != (c.WebhookFile != "") {
		return nil, errors.New("the mode Webhook and --authorization-webhook-config-file need each other; give both or neither")
	}
	for i, mode := range chosen {
		if !slices.Contains(modes(), mode) || slices.Contains(chosen[:i], mode) {
			return nil, fmt.Errorf("%q is unknown or repeated; choose from %q", mode, modes())
		}
		entries = append(entries, apiserver.AuthorizerConfiguration{Type: apiserver.AuthorizerType(mode), Name: "default", Webhook: &apiserver.WebhookConfiguration{
			AuthorizedTTL: metav1.Duration{Duration: c.AuthorizedTTL}, CacheAuthorizedRequests: true,
			UnauthorizedTTL: metav1.Duration{Duration: c.UnauthorizedTTL}, CacheUnauthorizedRequests: true,
			Timeout: metav1.Duration{Duration: 30 * time.Second}, SubjectAccessReviewVersion: c.WebhookVersion,
			FailurePolicy: apiserver.FailurePolicyNoOpinion, ConnectionInfo: apiserver.WebhookConnectionInfo{KubeConfigFile: &c.WebhookFile},
		}})
	}
	return entries, nil
}

func newWebhook(name string, config *apiserver.WebhookConfiguration) (*webhook.WebhookAuthorizer, error) {
	path := config.ConnectionInfo.KubeConfigFile
	if path == nil {
		return nil, errors.New("connectionInfo.type: an API server is not in a cluster; use KubeConfigFile")
	}
	server, err := webhookutil.LoadKubeconfig(*path, nil)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", *path, err)
	}
	server.Timeout = config.Timeout.Duration
	onError := authorizer.DecisionNoOpinion
	if config.FailurePolicy == apiserver.FailurePolicyDeny {
		onError = authorizer.DecisionDeny
	}
	ttl := func(cached bool, d metav1.Duration) time.Duration {
		if !cached {
			return 0
		}
		return d.Duration
	}
	return webhook.New(server, config.SubjectAccessReviewVersion,
		ttl(config.CacheAuthorizedRequests, config.AuthorizedTTL), ttl(config.CacheUnauthorizedRequests, config.UnauthorizedTTL),
		*webhook.DefaultRetryBackoff(), onError, config.MatchConditions, name, metrics.NoopAuthorizerMetrics{}, cel.NewDefaultCompiler())
}
