package certificates

import (
	"bytes"
	"encoding/pem"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/validation/field"
	certutil "k8s.io/client-go/util/cert"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

type (
	request   = certificatesv1.CertificateSigningRequest
	condition = certificatesv1.CertificateSigningRequestCondition
)

// CertificateSigningRequests ask a signer for a certificate. The approver and the signer write
// through separate subresources, so that neither can do the other's part.
var CertificateSigningRequests = registry.Define(registry.Kind[*request]{
	Names:     registry.Names{Group: certificatesv1.GroupName, Version: "v1", Plural: "certificatesigningrequests", Short: []string{"csr"}},
	Prepare:   prepareRequest,
	ValidName: func(string, bool) []string { return nil },
	Validate:  validateRequest,
	Unowned:   [][]string{{"spec"}},
	Status: &registry.Part[*request]{
		Name: "status", Metadata: true, Except: [][]string{{"spec"}, {"status", "conditions"}},
		Copy: func(dst, src *request) { dst.Status = src.Status },
		Prepare: func(_ *registry.Write, csr, old *request) error {
			csr.Status.Conditions = stamped(withDecision(csr.Status.Conditions, old), old)
			return nil
		},
		Validate: validateSignerStatus,
	},
	Parts: []registry.Part[*request]{{
		Name: "approval", Metadata: true, Except: [][]string{{"spec"}, {"status", "certificate"}},
		Copy: func(dst, src *request) { dst.Status.Conditions = src.Status.Conditions },
		Prepare: func(_ *registry.Write, csr, old *request) error {
			csr.Status.Conditions = stamped(csr.Status.Conditions, old)
			return nil
		},
		Validate: validateRequestStatus,
	}},
	Fields: map[string]func(*request) string{signerField: func(csr *request) string { return csr.Spec.SignerName }},
	Columns: []registry.Column[*request]{
		{Name: "Age"},
		{Name: "SignerName", Value: func(csr *request) any { return csr.Spec.SignerName }},
		{Name: "Requestor", Value: func(csr *request) any { return csr.Spec.Username }},
		{Name: "RequestedDuration", Value: requestedDuration},
		{Name: "Condition", Value: requestState},
	},
})

// prepareRequest records who asks. Approvers trust that, so no client may set or change it.
func prepareRequest(w *registry.Write, csr, old *request) error {
	if old != nil {
		csr.Spec = old.Spec
		return nil
	}
	spec := &csr.Spec
	spec.Username, spec.UID, spec.Groups, spec.Extra = "", "", nil, nil
	if w.User == nil {
		return nil
	}
	spec.Username, spec.UID, spec.Groups = w.User.GetName(), w.User.GetUID(), slices.Clone(w.User.GetGroups())
	if extra := w.User.GetExtra(); len(extra) > 0 {
		spec.Extra = make(map[string]certificatesv1.ExtraValue, len(extra))
		for key, values := range extra {
			spec.Extra[key] = slices.Clone(values)
		}
	}
	return nil
}

func validateRequest(c check.Check, csr, old *request) {
	if old != nil {
		return
	}
	spec := &csr.Spec
	if block, _ := pem.Decode(spec.Request); block == nil || block.Type != certutil.CertificateRequestBlockType {
		c.Invalid("spec.request", field.OmitValueType{}, "PEM block type must be CERTIFICATE REQUEST")
	} else {
		_, err := parseRequest(block.Bytes)
		parsed(c, "spec.request", err)
	}
	c.Is(signerField, spec.SignerName, podspec.SignerName)
	c.That(signerField, spec.SignerName, spec.SignerName != "kubernetes.io/legacy-unknown", "the legacy signerName is not allowed via this API version")
	check.NilOrAtLeast(c, "spec.expirationSeconds", spec.ExpirationSeconds, 600)
	c.Require("spec.usages", len(spec.Usages) > 0)
	check.Distinct(c, "spec.usages", spec.Usages)
	check.Each(c, "spec.usages", spec.Usages, func(c check.Check, usage *certificatesv1.KeyUsage) {
		check.OneOf(c, "", *usage, "signing", "digital signature", "content commitment", "key encipherment", "key agreement",
			"data encipherment", "cert sign", "crl sign", "encipher only", "decipher only", "any", "server auth", "client auth",
			"code signing", "email protection", "s/mime", "ipsec end system", "ipsec tunnel", "ipsec user", "timestamping",
			"ocsp signing", "microsoft sgc", "netscape sgc")
	})
}

func conditionOf(conditions []condition, kind certificatesv1.RequestConditionType) *condition {
	if i := slices.IndexFunc(conditions, func(c condition) bool { return c.Type == kind }); i >= 0 {
		return &conditions[i]
	}
	return nil
}

func has(csr *request, kind certificatesv1.RequestConditionType) bool {
	return conditionOf(csr.Status.Conditions, kind) != nil
}

// withDecision returns a signer's conditions with the approver's as they were.
func withDecision(conditions []condition, old *request) []condition {
	conditions = slices.Clone(conditions)
	for i, c := range conditions {
		if was := conditionOf(old.Status.Conditions, c.Type); was != nil && isDecision(c.Type) {
			conditions[i] = *was
		}
	}
	return conditions
}

func isDecision(kind certificatesv1.RequestConditionType) bool {
	return kind == certificatesv1.CertificateApproved || kind == certificatesv1.CertificateDenied
}

func validateSignerStatus(c check.Check, csr, old *request) {
	validateRequestStatus(c, csr, old)
	for _, added := range csr.Status.Conditions {
		if isDecision(added.Type) && !has(old, added.Type) {
			c.Forbidden("status.conditions", "updates may not add a condition of type %q: use the approval subresource", added.Type)
		}
	}
}

// stamped returns conditions with the times that the client left out.
func stamped(conditions []condition, old *request) []condition {
	conditions = slices.Clone(conditions)
	now := metav1.Now().Rfc3339Copy()
	for i := range conditions {
		c := &conditions[i]
		podspec.Fill(&c.LastUpdateTime, now)
		if was := conditionOf(old.Status.Conditions, c.Type); was != nil && was.Status == c.Status {
			podspec.Fill(&c.LastTransitionTime, was.LastTransitionTime)
		}
		podspec.Fill(&c.LastTransitionTime, now)
	}
	return conditions
}

func validateRequestStatus(c check.Check, csr, old *request) {
	final := []certificatesv1.RequestConditionType{certificatesv1.CertificateApproved, certificatesv1.CertificateDenied, certificatesv1.CertificateFailed}
	check.Unique(c, "status.conditions", csr.Status.Conditions, "type", func(c *condition) string { return string(c.Type) })
	check.Each(c, "status.conditions", csr.Status.Conditions, func(c check.Check, condition *condition) {
		c.Require("type", condition.Type != "")
		if slices.Contains(final, condition.Type) {
			check.OneOf(c, "status", condition.Status, corev1.ConditionTrue)
		} else {
			check.OneOf(c, "status", condition.Status, corev1.ConditionFalse, corev1.ConditionTrue, corev1.ConditionUnknown)
		}
	})
	c.That("status.conditions", field.OmitValueType{}, !has(csr, certificatesv1.CertificateApproved) || !has(csr, certificatesv1.CertificateDenied),
		"Approved and Denied conditions are mutually exclusive")
	for _, kind := range final {
		c.Forbid("status.conditions", has(old, kind) && !has(csr, kind), "updates may not remove a condition of type "+string(kind))
	}
	if certificate := csr.Status.Certificate; !bytes.Equal(certificate, old.Status.Certificate) &&
		c.Forbid("status.certificate", len(old.Status.Certificate) > 0, "updates may not modify existing certificate content") {
		_, err := parseCertificates(certificate)
		parsed(c, "status.certificate", err)
	}
}

func requestedDuration(csr *request) any {
	if csr.Spec.ExpirationSeconds == nil {
		return "<none>"
	}
	return duration.HumanDuration(time.Duration(*csr.Spec.ExpirationSeconds) * time.Second)
}

func requestState(csr *request) any {
	state := "Pending"
	if has(csr, certificatesv1.CertificateDenied) {
		state = "Denied"
	} else if has(csr, certificatesv1.CertificateApproved) {
		state = "Approved"
	}
	if has(csr, certificatesv1.CertificateFailed) {
		state += ",Failed"
	}
	if len(csr.Status.Certificate) > 0 {
		state += ",Issued"
	}
	return state
}
