package certificates

import (
	certificatesv1 "k8s.io/api/certificates/v1"

	"proa.dev/proa/internal/registry"
)

// PodCertificateRequests serves podcertificaterequests.
var PodCertificateRequests = registry.Define(registry.Kind[*certificatesv1.PodCertificateRequest]{
	Names: registry.Names{Group: certificatesv1.GroupName, Version: "v1", Plural: "podcertificaterequests", Namespaced: true},
	Status: registry.Status(func(o *certificatesv1.PodCertificateRequest) *certificatesv1.PodCertificateRequestStatus {
		return &o.Status
	}, nil),
})
