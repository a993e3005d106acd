package admission

import (
	"context"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"proa.dev/proa/internal/registry"
)

// requireSignerRight wants the author of a write to have a verb on the signer that signerOf names, if any.
func requireSignerRight(authz authorizer.UnconditionalAuthorizer, verb string, signerOf func(*registry.Write) string) step {
	return func(ctx context.Context, w *registry.Write) error {
		signer := signerOf(w)
		if signer == "" {
			return nil
		}
		domain, _, _ := strings.Cut(signer, "/")
		for _, name := range []string{signer, domain + "/*"} {
			if may(ctx, authz, w, authorizer.AttributesRecord{Verb: verb, APIGroup: certificatesv1.GroupName, APIVersion: "*", Resource: "signers", Name: name}) {
				return nil
			}
		}
		return forbid(w, "user not permitted to %s requests with signerName %q", verb, signer)
	}
}

func signerToApprove(w *registry.Write) string {
	if old, ok := w.Old.(*certificatesv1.CertificateSigningRequest); ok && w.Subresource == "approval" {
		return old.Spec.SignerName
	}
	return ""
}

func signerToSign(w *registry.Write) string {
	if w.Subresource != "status" {
		return ""
	}
	switch old := w.Old.(type) {
	case *certificatesv1.CertificateSigningRequest:
		if !equality.Semantic.DeepEqual(old.Status, w.Object.(*certificatesv1.CertificateSigningRequest).Status) {
			return old.Spec.SignerName
		}
	case *certificatesv1.PodCertificateRequest:
		if !equality.Semantic.DeepEqual(old.Status, w.Object.(*certificatesv1.PodCertificateRequest).Status) {
			return old.Spec.SignerName
		}
	}
	return ""
}

func signerToAttest(w *registry.Write) string {
	bundle, ok := w.Object.(*certificatesv1.ClusterTrustBundle)
	if old, _ := w.Old.(*certificatesv1.ClusterTrustBundle); !ok || old != nil && old.Spec == bundle.Spec {
		return ""
	}
	return bundle.Spec.SignerName
}

// subjectOf returns whom a request is for. One that does not parse is for nobody, and validation refuses it.
func subjectOf(csr *certificatesv1.CertificateSigningRequest) pkix.Name {
	if block, _ := pem.Decode(csr.Spec.Request); block != nil {
		if request, err := x509.ParseCertificateRequest(block.Bytes); err == nil {
			return request.Subject
		}
	}
	return pkix.Name{}
}

// refuseMastersCertificate keeps anyone from getting rights that bypass RBAC and can't be revoked.
func refuseMastersCertificate(w *registry.Write, csr *certificatesv1.CertificateSigningRequest) error {
	if csr.Spec.SignerName == certificatesv1.KubeAPIServerClientSignerName && slices.Contains(subjectOf(csr).Organization, user.SystemPrivilegedGroup) {
		return forbid(w, "use of %s signer with %s group is not allowed", csr.Spec.SignerName, user.SystemPrivilegedGroup)
	}
	return nil
}
