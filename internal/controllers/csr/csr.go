// Package csr approves, signs and clears away requests for certificates. These are separate
// controllers, so that another program can take over any one of them.
package csr

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apiserver/pkg/authentication/user"
)

type request = certificatesv1.CertificateSigningRequest

const account = "certificate-controller"

// A policy is what one signer will certify.
type policy struct {
	purpose  certificatesv1.KeyUsage
	extended x509.ExtKeyUsage
	subject  func(*x509.CertificateRequest) error
}

var policies = map[string]policy{
	certificatesv1.KubeAPIServerClientSignerName:        {certificatesv1.UsageClientAuth, x509.ExtKeyUsageClientAuth, func(*x509.CertificateRequest) error { return nil }},
	certificatesv1.KubeAPIServerClientKubeletSignerName: {certificatesv1.UsageClientAuth, x509.ExtKeyUsageClientAuth, checkNodeClient},
	certificatesv1.KubeletServingSignerName:             {certificatesv1.UsageServerAuth, x509.ExtKeyUsageServerAuth, checkNodeServer},
}

var keyUsages = map[certificatesv1.KeyUsage]x509.KeyUsage{
	certificatesv1.UsageDigitalSignature: x509.KeyUsageDigitalSignature,
	certificatesv1.UsageKeyEncipherment:  x509.KeyUsageKeyEncipherment,
}

// check returns what csr asks for, or why its signer must refuse it whoever approves.
func check(csr *request) (*x509.CertificateRequest, error) {
	block, _ := pem.Decode(csr.Spec.Request)
	if block == nil {
		return nil, errors.New("the request is not PEM")
	}
	asked, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return nil, err
	}
	if err := asked.CheckSignature(); err != nil {
		return nil, err
	}
	p := policies[csr.Spec.SignerName]
	for _, usage := range csr.Spec.Usages {
		if usage != p.purpose && keyUsages[usage] == 0 {
			return nil, fmt.Errorf("this signer does not allow the usage %q", usage)
		}
	}
	if !slices.Contains(csr.Spec.Usages, p.purpose) {
		return nil, fmt.Errorf("the usages must include %q", p.purpose)
	}
	if csr.Spec.SignerName != certificatesv1.KubeAPIServerClientSignerName && !slices.Contains(csr.Spec.Usages, certificatesv1.UsageDigitalSignature) {
		return nil, fmt.Errorf("the usages must include %q", certificatesv1.UsageDigitalSignature)
	}
	return asked, p.subject(asked)
}

func checkNode(r *x509.CertificateRequest) error {
	switch {
	case !slices.Equal(r.Subject.Organization, []string{user.NodesGroup}):
		return fmt.Errorf("the subject's organization must be %s alone", user.NodesGroup)
	case !strings.HasPrefix(r.Subject.CommonName, "system:node:"):
		return errors.New("the subject's common name must begin with system:node:, followed by the node's name")
	case len(r.EmailAddresses)+len(r.URIs) > 0:
		return errors.New("a node's certificate may name no email address or URI")
	}
	return nil
}

func checkNodeClient(r *x509.CertificateRequest) error {
	if len(r.DNSNames)+len(r.IPAddresses) > 0 {
		return errors.New("a node's client certificate may name no host or address")
	}
	return checkNode(r)
}

func checkNodeServer(r *x509.CertificateRequest) error {
	if len(r.DNSNames)+len(r.IPAddresses) == 0 {
		return errors.New("a node's serving certificate must name a host or an address")
	}
	return checkNode(r)
}

func has(csr *request, kind certificatesv1.RequestConditionType) bool {
	return slices.ContainsFunc(csr.Status.Conditions, func(c certificatesv1.CertificateSigningRequestCondition) bool { return c.Type == kind })
}

// open reports whether a request has yet to be issued or refused.
func open(csr *request) bool {
	return len(csr.Status.Certificate) == 0 && !has(csr, certificatesv1.CertificateDenied) && !has(csr, certificatesv1.CertificateFailed)
}
