// Package admission changes or refuses writes that are authorized and well formed, by rules that
// involve other objects: a pod gets its service account's token, and must fit its namespace's limits.
//
// A plugin reads the same snapshot as the write that it judges, so it has no cache to be stale.
package admission

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/util/webhook"

	"proa.dev/proa/internal/admission/hooks"
	"proa.dev/proa/internal/auth/rbac"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// Config chooses and tunes the plugins. Start from Defaults.
type Config struct {
	Enable, Disable    []string
	File               string // an AdmissionConfiguration
	NotReadySeconds    int64
	UnreachableSeconds int64
}

// Deps is what plugins need from the server.
type Deps struct {
	Store      *store.Store
	Authorizer authorizer.UnconditionalAuthorizer
	// Foreign is as in hooks.Webhooks.
	Foreign string
}

// A plugin has one step for each phase that it takes part in.
type plugin struct {
	name             string
	optional         bool
	mutate, validate step
	rules            hooks.Source // mutating rules that users define
}

// plugins lists them all, under stock's names and in its order.
func plugins(c Config, file settings, deps Deps) []plugin {
	webhooks := func(credentials webhook.AuthenticationInfoResolver) hooks.Webhooks {
		return hooks.Webhooks{Store: deps.Store, Authorizer: deps.Authorizer, Credentials: credentials, Foreign: deps.Foreign}
	}
	return []plugin{
		{name: "NamespaceLifecycle", mutate: requireLiveNamespace},
		{name: "LimitRanger", mutate: onCreate(defaultResources), validate: all(onPod("resize", limitPod), onSave(limitClaim))},
		{name: "ServiceAccount", mutate: onCreate(mountServiceAccount), validate: onPod("ephemeralcontainers", checkServiceAccount)},
		{name: "NodeRestriction", mutate: restrictNodes(deps.Authorizer)},
		{name: "TaintNodesByCondition", mutate: onCreate(taintNewNode)},
		{name: "AlwaysPullImages", optional: true, mutate: alwaysPull, validate: requirePull},
		{name: "PodSecurity", validate: podSecurity(deps.Store, file.podSecurity)},
		{name: "Priority", mutate: onSave(resolvePriority), validate: onSave(oneDefaultPriority)},
		{name: "DefaultTolerationSeconds", mutate: onSave(c.tolerateOutages)},
		{name: "ExtendedResourceToleration", optional: true, mutate: onSave(tolerateExtendedResources)},
		{name: "DefaultStorageClass", mutate: onCreate(defaultStorageClass)},
		{name: "StorageObjectInUseProtection", mutate: protectStorage},
		{name: "PodGroupProtection"}, // as in stock, it has nothing to do while PodGroups are not served
		{name: "OwnerReferencesPermissionEnforcement", optional: true, validate: enforceOwnerRights(deps.Authorizer)},
		{name: "PersistentVolumeClaimResize", validate: onSave(checkClaimResize)},
		{name: "RuntimeClass", mutate: onCreate(applyRuntimeClass), validate: onCreate(checkOverhead)},
		{name: "CertificateApproval", validate: requireSignerRight(deps.Authorizer, "approve", signerToApprove)},
		{name: "CertificateSigning", validate: requireSignerRight(deps.Authorizer, "sign", signerToSign)},
		{name: "ClusterTrustBundleAttest", validate: requireSignerRight(deps.Authorizer, "attest", signerToAttest)},
		{name: "CertificateSubjectRestriction", validate: onCreate(refuseMastersCertificate)},
		{name: "DefaultIngressClass", mutate: onCreate(defaultIngressClass)},
		{name: "PodTopologyLabels", mutate: copyTopologyLabels},
		{name: "NodeDeclaredFeatureValidator", validate: onChangeOnNode(requireNodeFeatures)},
		{name: "PodResizeValidator", validate: onChangeOnNode(checkResizeFits)},
		{name: "MutatingAdmissionPolicy", rules: hooks.MutatingPolicies(deps.Authorizer)},
		{name: "MutatingAdmissionWebhook", rules: webhooks(file.mutatingCredentials).Mutating()},
		{name: "ValidatingAdmissionPolicy", validate: hooks.ValidatingPolicies(deps.Authorizer).Validate},
		{name: "ValidatingAdmissionWebhook", validate: webhooks(file.validatingCredentials).Validating().Validate},
		{name: "ResourceQuota", validate: chargeQuotas(file.limited)},
	}
}

// Defaults returns the configuration that no flag has changed.
func Defaults() Config { return Config{NotReadySeconds: 300, UnreachableSeconds: 300} }

// AddFlags binds c to flags, whose defaults are what c holds now.
func (c *Config) AddFlags(flags *pflag.FlagSet) {
	listed := func(optional bool) string {
		return strings.Join(namesOf(slices.DeleteFunc(plugins(*c, settings{}, Deps{}), func(p plugin) bool { return p.optional != optional })), ", ")
	}
	flags.StringSliceVar(&c.Enable, "enable-admission-plugins", c.Enable, "`plugins` to add, of "+listed(true))
	flags.StringSliceVar(&c.Disable, "disable-admission-plugins", c.Disable, "`plugins` to leave out, of "+listed(false))
	flags.StringVar(&c.File, "admission-control-config-file", c.File, "`file` of settings for PodSecurity and ResourceQuota, and of credentials for webhooks")
	flags.Int64Var(&c.NotReadySeconds, "default-not-ready-toleration-seconds", c.NotReadySeconds, "how long a pod stays on a node that is not ready, unless it says")
	flags.Int64Var(&c.UnreachableSeconds, "default-unreachable-toleration-seconds", c.UnreachableSeconds, "how long a pod stays on a node that is unreachable, unless it says")
}

func namesOf(plugins []plugin) (names []string) {
	for _, p := range plugins {
		names = append(names, p.name)
	}
	return names
}

// A Chain is the plugins that are on. It implements registry.Admission.
type Chain struct {
	mutate, validate step
	rules            []hooks.Source
}

// New returns the chain that c describes.
func New(c Config, deps Deps) (*Chain, error) {
	file, err := readSettings(c.File)
	if err != nil {
		return nil, fmt.Errorf("--admission-control-config-file %s: %w", c.File, err)
	}
	known := plugins(c, file, deps)
	for flag, chosen := range map[string][]string{"enable": c.Enable, "disable": c.Disable} {
		for _, name := range chosen {
			if !slices.Contains(namesOf(known), name) {
				return nil, fmt.Errorf("--%s-admission-plugins: there is no plugin %q; choose from %s", flag, name, strings.Join(namesOf(known), ", "))
			}
			if slices.Contains(c.Enable, name) && slices.Contains(c.Disable, name) {
				return nil, fmt.Errorf("the admission plugin %s is both enabled and disabled; take it out of one flag", name)
			}
		}
	}
	// No flag turns these off: without them, the right to write a role, a policy or a claim would bring others with it.
	escalation := func(ctx context.Context, w *registry.Write) error {
		return rbac.CheckEscalation(ctx, deps.Authorizer, w)
	}
	mutate, validate, rules := []step{}, []step{escalation, requireParamRights(deps.Authorizer), requireClaimRights(deps.Authorizer)}, []hooks.Source{}
	for _, p := range known {
		if slices.Contains(c.Enable, p.name) || !p.optional && !slices.Contains(c.Disable, p.name) {
			mutate, validate = append(mutate, p.mutate), append(validate, p.validate)
			if p.rules != nil {
				rules = append(rules, p.rules)
			}
		}
	}
	return &Chain{all(mutate...), all(validate...), rules}, nil
}

// Mutate runs the first phase.
func (c *Chain) Mutate(ctx context.Context, w *registry.Write) error {
	return hooks.Mutate(ctx, w, c.mutate, c.rules)
}

// Validate runs the second phase.
func (c *Chain) Validate(ctx context.Context, w *registry.Write) error { return c.validate(ctx, w) }
