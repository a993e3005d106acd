package admissionregistration

import (
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"

	"proa.dev/proa/internal/registry"
)

// MutatingAdmissionPolicyBindings serves mutatingadmissionpolicybindings.
var MutatingAdmissionPolicyBindings = registry.Define(registry.Kind[*admissionregistrationv1.MutatingAdmissionPolicyBinding]{
	Names:      registry.Names{Group: admissionregistrationv1.GroupName, Version: "v1", Plural: "mutatingadmissionpolicybindings", Categories: []string{"api-extensions"}},
	Generation: true,
})
