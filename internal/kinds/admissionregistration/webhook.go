package admissionregistration

import (
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

type (
	validatingWebhooks = admissionv1.ValidatingWebhookConfiguration
	mutatingWebhooks   = admissionv1.MutatingWebhookConfiguration
)

// ValidatingWebhookConfigurations name servers that may refuse writes.
var ValidatingWebhookConfigurations = registry.Define(registry.Kind[*validatingWebhooks]{
	Names:          names("validatingwebhookconfigurations"),
	Generation:     true,
	RequireVersion: true,
	Default: func(config *validatingWebhooks) {
		for i := range config.Webhooks {
			h := &config.Webhooks[i]
			defaultCall(&h.ClientConfig, h.Rules, &h.FailurePolicy, &h.TimeoutSeconds)
			defaultSelection(&h.MatchPolicy, &h.NamespaceSelector, &h.ObjectSelector)
		}
	},
	Validate: func(c check.Check, config, _ *validatingWebhooks) { validateWebhooks(c, config.Webhooks) },
	Columns: []registry.Column[*validatingWebhooks]{
		{Name: "Webhooks", Type: "integer", Value: func(config *validatingWebhooks) any { return int64(len(config.Webhooks)) }},
		{Name: "Age"},
	},
})

// MutatingWebhookConfigurations name servers that may also change what is written.
var MutatingWebhookConfigurations = registry.Define(registry.Kind[*mutatingWebhooks]{
	Names:          names("mutatingwebhookconfigurations"),
	Generation:     true,
	RequireVersion: true,
	Default: func(config *mutatingWebhooks) {
		for i := range config.Webhooks {
			h := &config.Webhooks[i]
			defaultCall(&h.ClientConfig, h.Rules, &h.FailurePolicy, &h.TimeoutSeconds)
			defaultSelection(&h.MatchPolicy, &h.NamespaceSelector, &h.ObjectSelector)
			podspec.FillPointer(&h.ReinvocationPolicy, admissionv1.NeverReinvocationPolicy)
		}
	},
	Validate: func(c check.Check, config, _ *mutatingWebhooks) {
		var common []admissionv1.ValidatingWebhook
		check.Each(c, "webhooks", config.Webhooks, func(c check.Check, h *admissionv1.MutatingWebhook) {
			check.NilOrOneOf(c, "reinvocationPolicy", h.ReinvocationPolicy, admissionv1.IfNeededReinvocationPolicy, admissionv1.NeverReinvocationPolicy)
			common = append(common, admissionv1.ValidatingWebhook{
				Name: h.Name, ClientConfig: h.ClientConfig, Rules: h.Rules, FailurePolicy: h.FailurePolicy, MatchPolicy: h.MatchPolicy,
				NamespaceSelector: h.NamespaceSelector, ObjectSelector: h.ObjectSelector, SideEffects: h.SideEffects,
				TimeoutSeconds: h.TimeoutSeconds, AdmissionReviewVersions: h.AdmissionReviewVersions, MatchConditions: h.MatchConditions,
			})
		})
		validateWebhooks(c, common)
	},
	Columns: []registry.Column[*mutatingWebhooks]{
		{Name: "Webhooks", Type: "integer", Value: func(config *mutatingWebhooks) any { return int64(len(config.Webhooks)) }},
		{Name: "Age"},
	},
})

func defaultCall(client *admissionv1.WebhookClientConfig, rules []admissionv1.RuleWithOperations, onFailure **admissionv1.FailurePolicyType, timeout **int32) {
	if client.Service != nil {
		podspec.FillPointer(&client.Service.Port, 443)
	}
	for i := range rules {
		defaultRule(&rules[i])
	}
	podspec.FillPointer(onFailure, admissionv1.Fail)
	podspec.FillPointer(timeout, 10)
}

func validateWebhooks(c check.Check, webhooks []admissionv1.ValidatingWebhook) {
	check.Unique(c, "webhooks", webhooks, "name", func(h *admissionv1.ValidatingWebhook) string { return h.Name })
	check.Each(c, "webhooks", webhooks, func(c check.Check, h *admissionv1.ValidatingWebhook) {
		c.Add(validation.IsFullyQualifiedName(c.Path("name"), h.Name))
		validateClient(c.Field("clientConfig"), &h.ClientConfig)
		check.Each(c, "rules", h.Rules, validateRule)
		validateSelection(c, h.MatchPolicy, h.NamespaceSelector, h.ObjectSelector)
		requestScope(nil).validateConditions(c, h.MatchConditions)
		check.NilOrOneOf(c, "failurePolicy", h.FailurePolicy, admissionv1.Fail, admissionv1.Ignore)
		check.OneOf(c, "sideEffects", ptr.Deref(h.SideEffects, ""), admissionv1.SideEffectClassNone, admissionv1.SideEffectClassNoneOnDryRun)
		check.NilOrBetween(c, "timeoutSeconds", h.TimeoutSeconds, 1, 30)
		versions := h.AdmissionReviewVersions
		check.Distinct(c, "admissionReviewVersions", versions)
		check.All(c, "admissionReviewVersions", versions, validation.IsDNS1035Label)
		c.That("admissionReviewVersions", versions, slices.Contains(versions, "v1") || slices.Contains(versions, "v1beta1"), "must include v1 or v1beta1")
	})
}

func validateClient(c check.Check, client *admissionv1.WebhookClientConfig) {
	switch service := client.Service; {
	case (client.URL == nil) == (service == nil):
		c.Required("", "exactly one of url or service is required")
	case service == nil:
		c.Add(webhook.ValidateWebhookURL(c.Path("url"), *client.URL, true))
	case service.Name == "" || service.Namespace == "":
		// Stock blames each of these for the other, so both are named.
		c.Required("service.name", "a service needs a namespace and a name")
		c.Required("service.namespace", "a service needs a namespace and a name")
	default:
		c.Add(webhook.ValidateWebhookService(c.Path("service"), service.Namespace, service.Name, service.Path, ptr.Deref(service.Port, 0)))
	}
}
