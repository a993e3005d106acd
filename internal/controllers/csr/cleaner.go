package csr

import (
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
)

// How long requests are kept.
const (
	keepOpen       = 24 * time.Hour
	keepAnswered   = time.Hour
	keepPodRequest = 15 * time.Minute
)

// NewCleaner returns the controller that deletes requests that were answered a while ago, or never will be.
func NewCleaner() control.Controller {
	return control.For("certificatesigningrequest-cleaner", func(v *control.View, csr *request) []control.Action {
		if csr.DeletionTimestamp != nil || !v.Reached(expiry(csr)) {
			return nil
		}
		return []control.Action{workload.DeleteUnchanged(csr, metav1.DeletePropagationBackground)}
	}).As(account)
}

func expiry(csr *request) time.Time {
	last := csr.CreationTimestamp.Time
	for _, c := range csr.Status.Conditions {
		if c.LastUpdateTime.After(last) {
			last = c.LastUpdateTime.Time
		}
	}
	if open(csr) {
		return last.Add(keepOpen)
	}
	if issued, err := cert.ParseCertsPEM(csr.Status.Certificate); err == nil && issued[0].NotAfter.Before(last.Add(keepAnswered)) {
		return issued[0].NotAfter
	}
	return last.Add(keepAnswered)
}

// NewPodCleaner returns the controller that deletes old PodCertificateRequests. A node waits for
// the answer to one, or else makes another.
func NewPodCleaner() control.Controller {
	return control.For("podcertificaterequest-cleaner", func(v *control.View, r *certificatesv1.PodCertificateRequest) []control.Action {
		if r.DeletionTimestamp != nil || !v.Reached(r.CreationTimestamp.Add(keepPodRequest)) {
			return nil
		}
		return []control.Action{control.Delete(r)}
	}).As("podcertificaterequestcleaner")
}
