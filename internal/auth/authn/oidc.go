package authn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/spf13/pflag"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"
	"k8s.io/apiserver/pkg/authentication/cel"
	"k8s.io/apiserver/plugin/pkg/authenticator/token/oidc"

	"proa.dev/proa/internal/textfile"
)

// OIDC describes one OpenID provider with flags. An AuthenticationConfiguration can describe several.
type OIDC struct {
	IssuerURL, ClientID, CAFile   string
	UsernameClaim, UsernamePrefix string
	GroupsClaim, GroupsPrefix     string
	SigningAlgorithms             []string
	RequiredClaims                map[string]string
}

func (o *OIDC) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.IssuerURL, "oidc-issuer-url", o.IssuerURL, "https URL of an OpenID provider whose ID tokens name users")
	flags.StringVar(&o.ClientID, "oidc-client-id", o.ClientID, "audience that ID tokens must have")
	flags.StringVar(&o.CAFile, "oidc-ca-file", o.CAFile, "PEM file of the provider's authorities (default: the machine's)")
	flags.StringVar(&o.UsernameClaim, "oidc-username-claim", o.UsernameClaim, `claim that holds the user's name (default "sub")`)
	flags.StringVar(&o.UsernamePrefix, "oidc-username-prefix", o.UsernamePrefix, `put before each user's name; "-" for nothing (default: the issuer and "#", except for the claim "email")`)
	flags.StringVar(&o.GroupsClaim, "oidc-groups-claim", o.GroupsClaim, "claim that holds the user's groups")
	flags.StringVar(&o.GroupsPrefix, "oidc-groups-prefix", o.GroupsPrefix, "put before each group's name")
	flags.StringSliceVar(&o.SigningAlgorithms, "oidc-signing-algs", o.SigningAlgorithms, "accepted signing algorithms (default RS256)")
	flags.StringToStringVar(&o.RequiredClaims, "oidc-required-claim", o.RequiredClaims, "claim=value that each token must have; may be repeated")
}

func (o *OIDC) isSet() bool { return !reflect.ValueOf(*o).IsZero() }

func (o *OIDC) structured() ([]apiserver.JWTAuthenticator, error) {
	if !o.isSet() {
		return nil, nil
	}
	if o.IssuerURL == "" || o.ClientID == "" {
		return nil, errors.New("the --oidc flags need both --oidc-issuer-url and --oidc-client-id")
	}
	provider := apiserver.JWTAuthenticator{Issuer: apiserver.Issuer{URL: o.IssuerURL, Audiences: []string{o.ClientID}}}
	if o.CAFile != "" {
		authorities, err := textfile.Read(o.CAFile)
		if err != nil {
			return nil, fmt.Errorf("--oidc-ca-file: %w", err)
		}
		provider.Issuer.CertificateAuthority = string(authorities)
	}
	provider.ClaimMappings.Username = apiserver.PrefixedClaimOrExpression{Claim: cmp.Or(o.UsernameClaim, "sub"), Prefix: new(o.prefix())}
	if o.GroupsClaim != "" {
		provider.ClaimMappings.Groups = apiserver.PrefixedClaimOrExpression{Claim: o.GroupsClaim, Prefix: new(o.GroupsPrefix)}
	}
	for _, claim := range slices.Sorted(maps.Keys(o.RequiredClaims)) {
		provider.ClaimValidationRules = append(provider.ClaimValidationRules, apiserver.ClaimValidationRule{Claim: claim, RequiredValue: o.RequiredClaims[claim]})
	}
	return []apiserver.JWTAuthenticator{provider}, nil
}

// prefix keeps a provider from naming one of the cluster's own users, unless it is meant to.
func (o *OIDC) prefix() string {
	switch {
	case o.UsernamePrefix == "-":
		return ""
	case o.UsernamePrefix == "" && o.UsernameClaim != "email":
		return o.IssuerURL + "#"
	}
	return o.UsernamePrefix
}

// providers returns an authenticator for each OpenID provider. One that can't be reached yet is tried
// again until ctx ends, since it may run in this very cluster.
func (c *Config) providers(ctx context.Context, config *apiserver.AuthenticationConfiguration, ownIssuers []string) (all []oidc.AuthenticatorTokenWithHealthCheck, err error) {
	if len(config.JWT) == 0 {
		return nil, nil
	}
	options := oidc.Options{Compiler: cel.NewDefaultCompiler(), DisallowedIssuers: ownIssuers, SupportedSigningAlgs: c.OIDC.SigningAlgorithms}
	if c.File != "" {
		options.SupportedSigningAlgs = oidc.AllValidSigningAlgorithms()
	}
	if faults := validation.ValidateAuthenticationConfiguration(options.Compiler, config, ownIssuers); len(faults) > 0 {
		return nil, fmt.Errorf("%s: %w", c.source(), faults.ToAggregate())
	}
	for i, provider := range config.JWT {
		options.JWTAuthenticator, options.CAContentProvider = provider, nil
		if provider.Issuer.CertificateAuthority != "" {
			options.CAContentProvider = authorities(provider.Issuer.CertificateAuthority)
		}
		tokens, err := oidc.New(ctx, options)
		if err != nil {
			return nil, fmt.Errorf("%s: jwt[%d]: %w", c.source(), i, err)
		}
		all = append(all, tokens)
	}
	return all, nil
}

type authorities string

func (a authorities) CurrentCABundleContent() []byte { return []byte(a) }
