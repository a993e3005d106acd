package admissionregistration

import (
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"

	"proa.dev/proa/internal/registry"
)

// ValidatingWebhookConfigurations serves validatingwebhookconfigurations.
var ValidatingWebhookConfigurations = registry.Define(registry.Kind[*admissionregistrationv1.ValidatingWebhookConfiguration]{
	Names:      registry.Names{Group: admissionregistrationv1.GroupName, Version: "v1", Plural: "validatingwebhookconfigurations", Categories: []string{"api-extensions"}},
	Generation: true,
})
