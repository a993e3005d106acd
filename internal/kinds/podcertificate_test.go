package kinds_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/kinds"
	"proa.dev/proa/internal/kinds/certificates"
	"proa.dev/proa/internal/kinds/kindtest"
	"proa.dev/proa/internal/registry"
)

// TestPodCertificateIsIssued is not a script because the certificate has to start now.
func TestPodCertificateIsIssued(t *testing.T) {
	requested, other := ed25519.NewKeyFromSeed(make([]byte, 32)), ed25519.NewKeyFromSeed(bytes.Repeat([]byte{1}, 32))
	stub, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, requested)
	if err != nil {
		t.Fatal(err)
	}
	r := kindtest.NewRegistry(t, kinds.BuiltIn(kinds.Config{}))
	pending := &certificatesv1.PodCertificateRequest{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: certificatesv1.PodCertificateRequestSpec{
		SignerName: "example.com/pods", PodName: "web", PodUID: "p", ServiceAccountName: "web", ServiceAccountUID: "s",
		NodeName: "n1", NodeUID: "n", StubPKCS10Request: stub,
	}}
	req := &registry.Request{Endpoint: certificates.PodCertificateRequests.Endpoint(""), Namespace: "shop"}
	created, err := r.Create(t.Context(), req, pending)
	if err != nil {
		t.Fatal(err)
	}
	req.Endpoint, req.Name, req.DryRun = certificates.PodCertificateRequests.Endpoint("status"), "web", true
	for name, test := range map[string]struct {
		key      ed25519.PrivateKey
		lifetime time.Duration
		fault    string
	}{
		"as requested": {requested, 24 * time.Hour, ""},
		"another key":  {other, 24 * time.Hour, "not for the requested key"},
		"too long":     {requested, 25 * time.Hour, "status.certificateChain"},
	} {
		issued := created.Object.(*certificatesv1.PodCertificateRequest).DeepCopy()
		issued.Status = issue(t, test.key, test.lifetime)
		if _, err := r.Update(t.Context(), req, issued); (err == nil) != (test.fault == "") || !strings.Contains(fmt.Sprint(err), test.fault) {
			t.Errorf("%s: got %v, want the fault %q", name, err, test.fault)
		}
	}
}

func issue(t *testing.T, key ed25519.PrivateKey, lifetime time.Duration) certificatesv1.PodCertificateRequestStatus {
	now := metav1.Now().Rfc3339Copy()
	leaf := &x509.Certificate{NotBefore: now.Time, NotAfter: now.Add(lifetime)}
	der, err := x509.CreateCertificate(rand.Reader, leaf, leaf, key.Public(), key)
	if err != nil {
		t.Fatal(err)
	}
	return certificatesv1.PodCertificateRequestStatus{
		Conditions:       []metav1.Condition{{Type: "Issued", Status: metav1.ConditionTrue, Reason: "Signed", LastTransitionTime: now}},
		CertificateChain: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})),
		NotBefore:        &now, BeginRefreshAt: &metav1.Time{Time: now.Add(time.Hour)}, NotAfter: &metav1.Time{Time: leaf.NotAfter},
	}
}
