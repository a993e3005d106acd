package hooks

import (
	"context"
	"fmt"
	"sync"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/generic"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/mutating"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/validating"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/client-go/informers"

	"proa.dev/proa/internal/extensions/services"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// Webhooks is what calling webhooks takes.
type Webhooks struct {
	Store      *store.Store
	Authorizer authorizer.UnconditionalAuthorizer
	// Credentials says what the server shows each webhook. If it is nil, none is shown anything.
	Credentials webhook.AuthenticationInfoResolver
	// Foreign, if set, is the label of the configurations that are kept for other clusters, and are not in force here.
	Foreign string
}

// Mutating returns the mutating webhooks, which are called one after another.
func (h Webhooks) Mutating() Source {
	rulesOf := func(c *admissionv1.MutatingWebhookConfiguration) (rules []admissionv1.RuleWithOperations) {
		for _, hook := range c.Webhooks {
			rules = append(rules, hook.Rules...)
		}
		return rules
	}
	return webhookSource(h, "mutatingwebhookconfigurations", rulesOf, func() (*generic.Webhook, error) {
		plugin, err := mutating.NewMutatingWebhook(nil)
		if err != nil {
			return nil, err
		}
		return plugin.Webhook, nil
	})
}

// Validating returns the validating webhooks, which are called side by side.
func (h Webhooks) Validating() Source {
	rulesOf := func(c *admissionv1.ValidatingWebhookConfiguration) (rules []admissionv1.RuleWithOperations) {
		for _, hook := range c.Webhooks {
			rules = append(rules, hook.Rules...)
		}
		return rules
	}
	return webhookSource(h, "validatingwebhookconfigurations", rulesOf, func() (*generic.Webhook, error) {
		plugin, err := validating.NewValidatingAdmissionWebhook(nil)
		if err != nil {
			return nil, err
		}
		return plugin.Webhook, nil
	})
}

// A webhookSet is the webhooks of one sort at one revision. The library's plugin can't be told of a
// change without a race, so each set has its own. Connections outlive it, in client-go's cache.
type webhookSet struct {
	rules    []admissionv1.RuleWithOperations
	dispatch dispatch
}

func webhookSource[C store.Object](h Webhooks, plural string, rulesOf func(C) []admissionv1.RuleWithOperations, newPlugin func() (*generic.Webhook, error)) Source {
	current := store.NewMemo(func(view *store.Snapshot) (set webhookSet) {
		var configurations []any
		for _, c := range store.List[C](view, "") {
			if _, foreign := c.GetLabels()[h.Foreign]; !foreign {
				set.rules, configurations = append(set.rules, rulesOf(c)...), append(configurations, c)
			}
		}
		ready := sync.OnceValues(func() (*generic.Webhook, error) {
			plugin, err := newPlugin()
			if err != nil {
				return nil, err
			}
			return plugin, h.equip(plugin, configurations)
		})
		set.dispatch = func(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
			plugin, err := ready()
			if err != nil {
				return fmt.Errorf("set up the %s: %w", plural, err)
			}
			return plugin.Dispatch(ctx, a, o)
		}
		return set
	}, plural+"."+admissionv1.GroupName)
	return func(w *registry.Write) dispatch {
		set := current.Get(w.View)
		for i := range set.rules {
			if mayMatch(w, &set.rules[i]) {
				return set.dispatch
			}
		}
		return nil
	}
}

// equip gives a plugin its configurations, of which there is at least one.
func (h Webhooks) equip(plugin *generic.Webhook, configurations []any) error {
	factory := informers.NewSharedInformerFactory(noClient{}, 0)
	seed(factory, &corev1.Namespace{}, namespaces{store: h.Store})
	seed(factory, configurations[0].(store.Object), fixed{objects: configurations})
	plugin.SetExternalKubeInformerFactory(factory)
	plugin.SetExternalKubeClientSet(noClient{})
	plugin.SetUnconditionalAuthorizer(h.Authorizer)
	plugin.SetServiceResolver(services.Resolver{Store: h.Store})
	if h.Credentials != nil {
		plugin.SetAuthenticationInfoResolverWrapper(func(webhook.AuthenticationInfoResolver) webhook.AuthenticationInfoResolver { return h.Credentials })
	}
	return plugin.ValidateInitialization()
}
