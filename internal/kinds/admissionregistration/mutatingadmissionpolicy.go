package admissionregistration

import (
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"

	"proa.dev/proa/internal/registry"
)

// MutatingAdmissionPolicies serves mutatingadmissionpolicies.
var MutatingAdmissionPolicies = registry.Define(registry.Kind[*admissionregistrationv1.MutatingAdmissionPolicy]{
	Names:      registry.Names{Group: admissionregistrationv1.GroupName, Version: "v1", Plural: "mutatingadmissionpolicies", Categories: []string{"api-extensions"}},
	Generation: true,
})
