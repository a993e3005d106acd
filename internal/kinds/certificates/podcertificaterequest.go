package certificates

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rsa"
	"crypto/x509"
	"fmt"
	"net/mail"
	"slices"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

type podRequest = certificatesv1.PodCertificateRequest

// PodCertificateRequests are how a node asks a signer for the certificate in a pod's projected volume.
var PodCertificateRequests = registry.Define(registry.Kind[*podRequest]{
	Names:          registry.Names{Group: certificatesv1.GroupName, Version: "v1", Plural: "podcertificaterequests", Namespaced: true},
	RequireVersion: true,
	Default:        func(r *podRequest) { podspec.FillPointer(&r.Spec.MaxExpirationSeconds, day) },
	Validate:       validatePodRequest,
	Status:         registry.BareStatus(func(r *podRequest) *certificatesv1.PodCertificateRequestStatus { return &r.Status }, validatePodRequestStatus),
	Fields: map[string]func(*podRequest) string{
		signerField:     func(r *podRequest) string { return r.Spec.SignerName },
		"spec.podName":  func(r *podRequest) string { return r.Spec.PodName },
		"spec.nodeName": func(r *podRequest) string { return string(r.Spec.NodeName) },
	},
	Columns: []registry.Column[*podRequest]{
		{Name: "PodName", Value: func(r *podRequest) any { return r.Spec.PodName }},
		{Name: "ServiceAccountName", Value: func(r *podRequest) any { return r.Spec.ServiceAccountName }},
		{Name: "NodeName", Value: func(r *podRequest) any { return string(r.Spec.NodeName) }},
		{Name: "SignerName", Value: func(r *podRequest) any { return r.Spec.SignerName }},
		{Name: "State", Value: func(r *podRequest) any { return cmp.Or(outcome(r), "Pending") }},
		{Name: "UnverifiedUserAnnotations", Value: func(r *podRequest) any { return labels.FormatLabels(r.Spec.UnverifiedUserAnnotations) }},
	},
})

const (
	day = 24 * 3600

	issued = certificatesv1.PodCertificateRequestConditionTypeIssued
	denied = certificatesv1.PodCertificateRequestConditionTypeDenied
	failed = certificatesv1.PodCertificateRequestConditionTypeFailed
)

// outcome returns the condition that ended a request, or "". There is never another.
func outcome(r *podRequest) string {
	if len(r.Status.Conditions) == 0 {
		return ""
	}
	return r.Status.Conditions[0].Type
}

func validatePodRequest(c check.Check, r, old *podRequest) {
	spec := &r.Spec
	c = c.Field("spec")
	if old != nil {
		c.Unchanged("", spec, &old.Spec)
		return
	}
	c.Is("signerName", spec.SignerName, podspec.SignerName)
	holder := func(role, name string, uid types.UID) {
		c.Is(role+"Name", name, validation.IsDNS1123Subdomain)
		c.Require(role+"UID", uid != "")
		c.MaxLength(role+"UID", string(uid), 128)
	}
	holder("pod", spec.PodName, spec.PodUID)
	holder("serviceAccount", spec.ServiceAccountName, spec.ServiceAccountUID)
	holder("node", string(spec.NodeName), spec.NodeUID)
	podspec.CertificateLife(c, spec.SignerName, spec.MaxExpirationSeconds)
	for key := range spec.UnverifiedUserAnnotations {
		c.Add(validation.IsDomainPrefixedKey(c.Path("unverifiedUserAnnotations"), strings.ToLower(key)))
	}
	parsed(c, "unverifiedUserAnnotations", apivalidation.ValidateAnnotationsSize(spec.UnverifiedUserAnnotations))
	if c.That("", field.OmitValueType{}, len(spec.StubPKCS10Request) > 0, "must have a stubPKCS10Request") &&
		c.MaxLength("stubPKCS10Request", string(spec.StubPKCS10Request), 10<<10) {
		if stub, err := parseRequest(spec.StubPKCS10Request); parsed(c, "stubPKCS10Request", err) {
			c.That("stubPKCS10Request", field.OmitValueType{}, supportedKey(stub.PublicKey), "the key must be RSA 3072 or 4096, ECDSA P-256, P-384 or P-521, or Ed25519")
		}
	}
}

func supportedKey(key crypto.PublicKey) bool {
	switch key := key.(type) {
	case *rsa.PublicKey:
		return key.Size() == 3072/8 || key.Size() == 4096/8
	case *ecdsa.PublicKey:
		return key.Curve != elliptic.P224()
	case ed25519.PublicKey:
		return true
	}
	return false
}

func validatePodRequestStatus(c check.Check, r, old *podRequest) {
	status := &r.Status
	c = c.Field("status")
	if outcome(old) != "" {
		c.That("", field.OmitValueType{}, equality.Semantic.DeepEqual(status, &old.Status), "is immutable once the request is issued, denied or failed")
		return
	}
	for i := range status.Conditions {
		c := c.Field("conditions").Field(fmt.Sprintf("[%d]", i)) // stock's spelling
		c.That("type", status.Conditions[i].Type, i == 0, "there may be only one condition")
		check.OneOf(c, "type", status.Conditions[i].Type, issued, denied, failed)
		check.OneOf(c, "status", status.Conditions[i].Status, metav1.ConditionTrue)
	}
	c.Conditions("conditions", status.Conditions)
	if outcome(r) == issued {
		validateIssued(c, r)
		return
	}
	c.That("", field.OmitValueType{}, status.CertificateChain == "" && status.NotBefore == nil && status.BeginRefreshAt == nil && status.NotAfter == nil,
		"may have a certificate and its times only with the condition Issued")
}

// validateIssued holds a signer to the request, so that a node can use what it gets unchecked.
func validateIssued(c check.Check, r *podRequest) {
	status := &r.Status
	if !c.MaxLength("certificateChain", status.CertificateChain, 100<<10) {
		return
	}
	chain, err := parseCertificates([]byte(status.CertificateChain))
	if !parsed(c, "certificateChain", err) {
		return
	}
	leaf := chain[0]
	stub, err := x509.ParseCertificateRequest(r.Spec.StubPKCS10Request)
	c.That("certificateChain", field.OmitValueType{}, err == nil && bytes.Equal(leaf.RawSubjectPublicKeyInfo, stub.RawSubjectPublicKeyInfo),
		"the leaf certificate is not for the requested key")
	for _, name := range leaf.DNSNames {
		c.That("certificateChain", name, !slices.Contains(strings.Split(name, "."), ""), "a DNS name may not have an empty label")
	}
	for _, address := range leaf.EmailAddresses {
		_, err := mail.ParseAddress(address)
		parsed(c, "certificateChain", err)
	}
	longest := time.Duration(ptr.Deref(r.Spec.MaxExpirationSeconds, day)) * time.Second
	check.Between(c, "certificateChain", leaf.NotAfter.Sub(leaf.NotBefore), time.Hour, longest)
	if c.Require("notBefore", status.NotBefore != nil) {
		c.That("notBefore", status.NotBefore, status.NotBefore.Time.Equal(leaf.NotBefore), "must be the leaf certificate's")
		c.That("notBefore", status.NotBefore, time.Since(leaf.NotBefore).Abs() < 5*time.Minute, "must be within 5 minutes of the server's time")
	}
	if c.Require("notAfter", status.NotAfter != nil) {
		c.That("notAfter", status.NotAfter, status.NotAfter.Time.Equal(leaf.NotAfter), "must be the leaf certificate's")
	}
	if at := status.BeginRefreshAt; c.Require("beginRefreshAt", at != nil) {
		c.That("beginRefreshAt", at, min(at.Sub(leaf.NotBefore), leaf.NotAfter.Sub(at.Time)) >= 10*time.Minute,
			"must be at least 10 minutes after notBefore and before notAfter")
	}
}
