package admissionregistration

import (
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"

	"proa.dev/proa/internal/registry"
)

// MutatingWebhookConfigurations serves mutatingwebhookconfigurations.
var MutatingWebhookConfigurations = registry.Define(registry.Kind[*admissionregistrationv1.MutatingWebhookConfiguration]{
	Names:      registry.Names{Group: admissionregistrationv1.GroupName, Version: "v1", Plural: "mutatingwebhookconfigurations", Categories: []string{"api-extensions"}},
	Generation: true,
})
