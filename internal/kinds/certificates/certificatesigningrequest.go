package certificates

import (
	certificatesv1 "k8s.io/api/certificates/v1"

	"proa.dev/proa/internal/registry"
)

// CertificateSigningRequests serves certificatesigningrequests.
var CertificateSigningRequests = registry.Define(registry.Kind[*certificatesv1.CertificateSigningRequest]{
	Names: registry.Names{Group: certificatesv1.GroupName, Version: "v1", Plural: "certificatesigningrequests", Short: []string{"csr"}},
	Status: registry.Status(func(o *certificatesv1.CertificateSigningRequest) *certificatesv1.CertificateSigningRequestStatus {
		return &o.Status
	}, nil),
})
