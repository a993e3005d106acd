package admissionregistration

import (
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"

	"proa.dev/proa/internal/registry"
)

// ValidatingAdmissionPolicies serves validatingadmissionpolicies.
var ValidatingAdmissionPolicies = registry.Define(registry.Kind[*admissionregistrationv1.ValidatingAdmissionPolicy]{
	Names:      registry.Names{Group: admissionregistrationv1.GroupName, Version: "v1", Plural: "validatingadmissionpolicies", Categories: []string{"api-extensions"}},
	Generation: true,
	Status: registry.Status(func(o *admissionregistrationv1.ValidatingAdmissionPolicy) *admissionregistrationv1.ValidatingAdmissionPolicyStatus {
		return &o.Status
	}, nil),
})
