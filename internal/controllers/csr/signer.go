package csr

import (
	"context"
	"crypto/x509"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"

	"proa.dev/proa/internal/auth/claim"
	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/pki"
)

// backdating lets a peer whose clock is behind accept a new certificate.
const backdating = 5 * time.Minute

// NewSigner returns the controller that issues approved certificates, each for at most longest.
func NewSigner(ca *pki.Authority, longest time.Duration) control.Controller {
	return control.For("certificatesigningrequest-signing", func(v *control.View, csr *request) []control.Action {
		if _, ours := policies[csr.Spec.SignerName]; !ours || !open(csr) || !has(csr, certificatesv1.CertificateApproved) {
			return nil
		}
		asked, err := check(csr)
		if err != nil {
			return []control.Action{control.UpdateStatus(csr, func(csr *request) {
				csr.Status.Conditions = append(csr.Status.Conditions, certificatesv1.CertificateSigningRequestCondition{
					Type: certificatesv1.CertificateFailed, Status: corev1.ConditionTrue, Reason: "SignerValidationFailure", Message: err.Error(), LastUpdateTime: v.Stamp(),
				})
			})}
		}
		template := templateFor(csr, asked, v.Now(), longest)
		return []control.Action{control.Call("sign "+csr.Name, func(ctx context.Context, client *control.Client) error {
			certificate, err := ca.Sign(template, asked.PublicKey)
			if err != nil {
				return err
			}
			return client.Do(ctx, control.UpdateStatus(csr, func(csr *request) { csr.Status.Certificate = certificate }))
		})}
	}).As(account)
}

// templateFor takes only names from the request. Its extensions could ask to be an authority.
func templateFor(csr *request, asked *x509.CertificateRequest, now time.Time, life time.Duration) *x509.Certificate {
	if seconds := csr.Spec.ExpirationSeconds; seconds != nil {
		life = min(life, workload.Seconds(*seconds))
	}
	template := &x509.Certificate{
		Subject: asked.Subject, DNSNames: asked.DNSNames, IPAddresses: asked.IPAddresses, EmailAddresses: asked.EmailAddresses, URIs: asked.URIs,
		NotBefore: now.Add(-backdating), NotAfter: now.Add(life),
		ExtKeyUsage: []x509.ExtKeyUsage{policies[csr.Spec.SignerName].extended},
	}
	for _, usage := range csr.Spec.Usages {
		template.KeyUsage |= keyUsages[usage]
	}
	claim.Mark(template, csr)
	return template
}
