// Package token issues and verifies service accounts' tokens. They are JWTs, so that others can verify
// them too, but here one is good only while the objects that it names exist.
package token

import (
	"crypto"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/lru"

	"proa.dev/proa/internal/store"
)

// Config is what flags set.
type Config struct {
	Issuers          []string // the first one signs
	Audiences        []string
	SigningKeyFile   string
	KeyFiles         []string
	JWKSURI          string
	MaxExpiration    time.Duration
	ExtendExpiration bool
}

// Defaults returns the configuration of a server that is given no flags.
func Defaults() Config {
	return Config{Issuers: []string{"https://kubernetes.default.svc.cluster.local"}, ExtendExpiration: true}
}

// AddFlags binds flags to c.
func (c *Config) AddFlags(flags *pflag.FlagSet) {
	flags.StringArrayVar(&c.Issuers, "service-account-issuer", c.Issuers, "issuer of service account tokens; if repeated, the first is used and all are accepted")
	flags.StringSliceVar(&c.Audiences, "api-audiences", c.Audiences, "audiences of the tokens that this server accepts (default: the issuers)")
	flags.StringVar(&c.SigningKeyFile, "service-account-signing-key-file", c.SigningKeyFile, "PEM file with the RSA or ECDSA key that signs service account tokens (default: the cluster's own)")
	flags.StringArrayVar(&c.KeyFiles, "service-account-key-file", c.KeyFiles, "PEM file with other keys whose tokens are accepted, such as the previous signing key; may be repeated")
	flags.StringVar(&c.JWKSURI, "service-account-jwks-uri", c.JWKSURI, "where the discovery document says that the public keys are (default: below the issuer)")
	flags.DurationVar(&c.MaxExpiration, "service-account-max-token-expiration", c.MaxExpiration, "longest life of a service account token; 0 for no limit")
	flags.BoolVar(&c.ExtendExpiration, "service-account-extend-token-expiration", c.ExtendExpiration, "let the token mounted in a pod last up to a year while the pod does, for programs that never read it again")
}

func (c *Config) validate() error {
	if len(c.Issuers) == 0 {
		return errors.New("--service-account-issuer: give at least one")
	}
	for _, issuer := range c.Issuers {
		if _, err := url.Parse(issuer); issuer == "" || issuer == legacyIssuer || err != nil && strings.Contains(issuer, ":") {
			return fmt.Errorf("--service-account-issuer: %q can't be an issuer; give an https URL", issuer)
		}
	}
	if c.JWKSURI != "" && !isHTTPS(c.JWKSURI) {
		return fmt.Errorf("--service-account-jwks-uri: %q is not an https URL", c.JWKSURI)
	}
	if c.MaxExpiration != 0 && c.MaxExpiration < time.Hour {
		return errors.New("--service-account-max-token-expiration: give at least 1h, which is what nodes ask for")
	}
	return nil
}

// An Issuer makes tokens, and knows its own.
type Issuer struct {
	config   Config
	store    *store.Store
	signer   jose.Signer
	keys     jose.JSONWebKeySet // public
	verified *lru.Cache         // by SHA-256 of the token, *verified
}

// cachedTokens is enough for the pods that talk to the API in a large cluster, at under 1 KB each.
const cachedTokens = 16 << 10

// New returns an Issuer that signs with clusterKey, unless config names another key.
func New(config Config, clusterKey crypto.Signer, s *store.Store) (*Issuer, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	if len(config.Audiences) == 0 {
		config.Audiences = config.Issuers
	}
	issuer := &Issuer{config: config, store: s, verified: lru.New(cachedTokens)}
	return issuer, issuer.loadKeys(clusterKey)
}

// Audiences are the names of this API server in tokens.
func (i *Issuer) Audiences() []string { return i.config.Audiences }

// Issuers are the values of iss in the tokens that i answers for.
func (i *Issuer) Issuers() []string { return i.config.Issuers }

// claims are the content of a token.
type claims struct {
	jwt.Claims
	Bound *binding `json:"kubernetes.io,omitempty"`

	// A token that is kept in a Secret has these instead, and no expiry.
	Namespace   string    `json:"kubernetes.io/serviceaccount/namespace,omitempty"`
	SecretName  string    `json:"kubernetes.io/serviceaccount/secret.name,omitempty"`
	AccountName string    `json:"kubernetes.io/serviceaccount/service-account.name,omitempty"`
	AccountUID  types.UID `json:"kubernetes.io/serviceaccount/service-account.uid,omitempty"`
}

const legacyIssuer = "kubernetes/serviceaccount"

// A binding names the objects that a token dies with. Beside a pod, the node is only information.
type binding struct {
	Namespace string           `json:"namespace"`
	Account   reference        `json:"serviceaccount"`
	Pod       *reference       `json:"pod,omitempty"`
	Secret    *reference       `json:"secret,omitempty"`
	Node      *reference       `json:"node,omitempty"`
	WarnAfter *jwt.NumericDate `json:"warnafter,omitempty"` // when a token with an extended life should have been replaced
}

type reference struct {
	Name string    `json:"name"`
	UID  types.UID `json:"uid,omitempty"`
}

func referenceTo(obj store.Object) *reference { return &reference{obj.GetName(), obj.GetUID()} }
