package admissionregistration

import (
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"

	"proa.dev/proa/internal/registry"
)

// ValidatingAdmissionPolicyBindings serves validatingadmissionpolicybindings.
var ValidatingAdmissionPolicyBindings = registry.Define(registry.Kind[*admissionregistrationv1.ValidatingAdmissionPolicyBinding]{
	Names:      registry.Names{Group: admissionregistrationv1.GroupName, Version: "v1", Plural: "validatingadmissionpolicybindings", Categories: []string{"api-extensions"}},
	Generation: true,
})
