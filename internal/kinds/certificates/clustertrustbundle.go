package certificates

import (
	"cmp"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// ClusterTrustBundles hold root certificates that any pod may mount.
var ClusterTrustBundles = registry.Define(registry.Kind[*certificatesv1.ClusterTrustBundle]{
	Names:          registry.Names{Group: certificatesv1.GroupName, Version: "v1", Plural: "clustertrustbundles"},
	RequireVersion: true,
	ValidName:      func(string, bool) []string { return nil }, // it depends on the signer
	Validate:       validateBundle,
	Fields: map[string]func(*certificatesv1.ClusterTrustBundle) string{
		signerField: func(bundle *certificatesv1.ClusterTrustBundle) string { return bundle.Spec.SignerName },
	},
	Columns: []registry.Column[*certificatesv1.ClusterTrustBundle]{
		{Name: "SignerName", Value: func(bundle *certificatesv1.ClusterTrustBundle) any { return cmp.Or(bundle.Spec.SignerName, "<none>") }},
	},
})

func validateBundle(c check.Check, bundle, old *certificatesv1.ClusterTrustBundle) {
	signer, prefix := bundle.Spec.SignerName, ""
	if signer != "" { // so that one signer can't take the names of another's bundles
		prefix = strings.ReplaceAll(signer, "/", ":") + ":"
	}
	if rest, found := strings.CutPrefix(bundle.Name, prefix); c.That("metadata.name", bundle.Name, found, "must start with "+prefix) {
		c.Is("metadata.name", rest, validation.IsDNS1123Subdomain)
	}
	c.IfSet(signerField, signer, podspec.SignerName)
	if old != nil {
		c.Unchanged(signerField, signer, old.Spec.SignerName)
	}
	if old == nil || bundle.Spec.TrustBundle != old.Spec.TrustBundle {
		validateAnchors(c.Field("spec.trustBundle"), bundle.Spec.TrustBundle)
	}
}

func validateAnchors(c check.Check, text string) {
	if !c.MaxLength("", text, 1<<20) {
		return
	}
	anchors, err := parseCertificates([]byte(text))
	parsed(c, "", err)
	seen := map[string]bool{}
	for _, anchor := range anchors {
		c.That("", anchor.Subject.String(), anchor.BasicConstraintsValid && anchor.IsCA, "is not a certificate authority")
		c.That("", anchor.Subject.String(), !seen[string(anchor.Raw)], "is in the bundle twice")
		seen[string(anchor.Raw)] = true
	}
}
