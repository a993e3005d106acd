// Package claim records which machine has a node's name.
//
// A claim is a ConfigMap, which nodes can't edit. It holds the UID of the request with which the machine joined, and the
// signer marks each of that machine's certificates with the same. A certificate counts only while the two match, so
// deleting a Node revokes them all, and whoever takes the name next shares nothing with the last holder.
package claim

import (
	"crypto/x509"
	"slices"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/join"
	"proa.dev/proa/internal/store"
)

// Prefix and a node's name make that of its claim, in kube-system.
const Prefix = "proa-node."

// A claim's keys.
const (
	// RequestKey is the UID of the request that made the claim.
	RequestKey = "request"
	// AddressesKey lists each address that was ever certified, as those certificates live on.
	AddressesKey = "addresses"
	// SinceKey is when the latest certificate that the node is known to hold began. A claim without it is from before
	// certificates were marked.
	SinceKey = "since"
)

// What a marked certificate adds to its user, and so to the requests that it makes.
const (
	MarkExtra  = "proa.dev/joined-by"
	SinceExtra = "proa.dev/certified-since"
)

const markPrefix = "proa:joined-by:"

// Of returns a node's claim, or nil.
func Of(view store.Reader, node string) *corev1.ConfigMap {
	return store.Get[*corev1.ConfigMap](view, metav1.NamespaceSystem, Prefix+node)
}

// NodeOf returns the node whose agent or network a user is.
func NodeOf(user string) (node string, ok bool) {
	if node, ok = strings.CutPrefix(user, join.NodePrefix); ok {
		return node, true
	}
	return strings.CutPrefix(user, join.NetworkPrefix)
}

// Stands reports whether a credential with this mark, which may be empty, speaks for a node.
func Stands(view store.Reader, node, mark string) bool {
	claim := Of(view, node)
	if mark == "" { // it came in another way, and has the name unless a machine has joined under it
		return claim == nil || claim.Data[SinceKey] == ""
	}
	if claim == nil || claim.Data[RequestKey] != mark {
		return false
	}
	if len(claim.OwnerReferences) == 0 {
		return true // it has yet to register
	}
	owner := store.Get[*corev1.Node](view, "", node) // without waiting for the garbage collector
	return owner != nil && owner.UID == claim.OwnerReferences[0].UID
}

// IsLatest reports whether the node is not known to hold a later certificate than one that began at since.
func IsLatest(claim *corev1.ConfigMap, since string) bool {
	return claim != nil && since >= claim.Data[SinceKey]
}

// Since writes a time so that later ones sort later.
func Since(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// Mark marks the certificate that answers a request, if a joining or joined node asks for a node's.
func Mark(certificate *x509.Certificate, csr *certificatesv1.CertificateSigningRequest) {
	mark := MarkIn(csr.Spec.Extra)
	if slices.Contains(csr.Spec.Groups, join.TokenGroup) {
		mark = string(csr.UID)
	}
	if _, ofNode := NodeOf(certificate.Subject.CommonName); ofNode && mark != "" {
		certificate.Subject.OrganizationalUnit = []string{markPrefix + mark}
	}
}

// MarkOf returns a certificate's mark, or nothing.
func MarkOf(certificate *x509.Certificate) string {
	for _, unit := range certificate.Subject.OrganizationalUnit {
		if mark, ok := strings.CutPrefix(unit, markPrefix); ok {
			return mark
		}
	}
	return ""
}

// MarkIn returns the mark in a user's extras, or nothing.
func MarkIn[Values ~[]string](extra map[string]Values) string {
	return strings.Join(extra[MarkExtra], "")
}
