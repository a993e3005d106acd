package podspec

import (
	"cmp"
	"iter"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/registry/check"
)

func validateMode(c check.Check, name string, mode *int32) {
	check.NilOrBetween(c, name, mode, 0, 0o777)
}

func validateItem(c check.Check, item *corev1.KeyToPath) {
	c.Require("key", item.Key != "")
	c.Is("path", item.Path, projectedPath)
	validateMode(c, "mode", item.Mode)
}

func validateSecretVolume(c check.Check, s *corev1.SecretVolumeSource) {
	c.Require("secretName", s.SecretName != "")
	validateMode(c, "defaultMode", s.DefaultMode)
	check.Each(c, "items", s.Items, validateItem)
}

func validateConfigMapVolume(c check.Check, s *corev1.ConfigMapVolumeSource) {
	c.Require("name", s.Name != "")
	validateMode(c, "defaultMode", s.DefaultMode)
	check.Each(c, "items", s.Items, validateItem)
}

func validateDownwardVolume(c check.Check, s *corev1.DownwardAPIVolumeSource) {
	validateMode(c, "defaultMode", s.DefaultMode)
	validateDownwardFiles(c, s.Items)
}

// validateDownwardFiles names its fields with no index, as stock servers do.
func validateDownwardFiles(c check.Check, files []corev1.DownwardAPIVolumeFile) {
	for _, file := range files {
		c.Is("path", file.Path, projectedPath)
		validateMode(c, "mode", file.Mode)
		switch {
		case (file.FieldRef == nil) == (file.ResourceFieldRef == nil):
			c.Required("", "each item must set exactly one of fieldRef and resourceFieldRef")
		case file.FieldRef != nil:
			validateFieldRef(c.Field("fieldRef"), file.FieldRef, "metadata.annotations", "metadata.labels", "metadata.name", "metadata.namespace", "metadata.uid")
		case c.Require("resourceFieldRef.containerName", file.ResourceFieldRef.ContainerName != ""):
			validateResourceFieldRef(c.Field("resourceFieldRef"), file.ResourceFieldRef)
		}
	}
}

func validateProjected(c check.Check, volume *corev1.ProjectedVolumeSource) {
	validateMode(c, "defaultMode", volume.DefaultMode)
	check.Each(c, "sources", volume.Sources, validateProjection)
	taken := map[string]bool{}
	for i := range volume.Sources {
		source := &volume.Sources[i]
		if token := source.ServiceAccountToken; token != nil {
			c.Is("path", token.Path, projectedPath)
			continue // its path has always been allowed to clash, which earns a warning
		}
		for file := range projectedFiles(source) {
			if taken[file] {
				c.Invalid("", file, "conflicting duplicate paths")
			}
			taken[file] = true
		}
	}
}

// projectedFiles yields the paths that a source says it writes.
func projectedFiles(source *corev1.VolumeProjection) iter.Seq[string] {
	return func(yield func(string) bool) {
		more := true
		emit := func(file string) { more = more && (file == "" || yield(file)) }
		for _, item := range ptr.Deref(source.Secret, corev1.SecretProjection{}).Items {
			emit(item.Path)
		}
		for _, item := range ptr.Deref(source.ConfigMap, corev1.ConfigMapProjection{}).Items {
			emit(item.Path)
		}
		for _, item := range ptr.Deref(source.DownwardAPI, corev1.DownwardAPIProjection{}).Items {
			emit(item.Path)
		}
		if s := source.ServiceAccountToken; s != nil {
			emit(s.Path)
		}
		if s := source.ClusterTrustBundle; s != nil {
			emit(s.Path)
		}
		if s := source.PodCertificate; s != nil {
			emit(s.CredentialBundlePath)
			emit(s.KeyPath)
			emit(s.CertificateChainPath)
		}
	}
}

func validateProjection(c check.Check, p *corev1.VolumeProjection) {
	c.Forbid("", count(p.Secret != nil, p.ConfigMap != nil, p.DownwardAPI != nil, p.ServiceAccountToken != nil,
		p.ClusterTrustBundle != nil, p.PodCertificate != nil) > 1, "may not specify more than 1 volume type per source")
	if s := p.Secret; s != nil {
		c.Require("secret.name", s.Name != "")
		check.Each(c, "secret.items", s.Items, validateItem)
	}
	if s := p.ConfigMap; s != nil {
		c.Require("configMap.name", s.Name != "")
		check.Each(c, "configMap.items", s.Items, validateItem)
	}
	if s := p.DownwardAPI; s != nil {
		validateDownwardFiles(c.Field("downwardAPI"), s.Items)
	}
	if s := p.ServiceAccountToken; s != nil {
		TokenLifetime(c, "serviceAccountToken.expirationSeconds", s.ExpirationSeconds)
	}
	check.Optional(c, "clusterTrustBundle", p.ClusterTrustBundle, validateTrustBundle)
	check.Optional(c, "podCertificate", p.PodCertificate, validatePodCertificate)
}

// TokenLifetime wants the seconds that a service account's token may last, or nil.
func TokenLifetime(c check.Check, name string, seconds *int64) bool {
	return check.NilOrBetween(c, name, seconds, 600, 1<<32)
}

func validateTrustBundle(c check.Check, p *corev1.ClusterTrustBundleProjection) {
	c.Is("path", p.Path, projectedPath)
	switch {
	case (p.Name == nil) == (p.SignerName == nil):
		c.Required("", "must set exactly one of name and signerName")
	case p.Name != nil:
		// The name of a signer's bundle is the signer's, a colon, and a subdomain.
		c.Is("name", (*p.Name)[strings.LastIndexByte(*p.Name, ':')+1:], Subdomain)
		c.Forbid("labelSelector", p.LabelSelector != nil, "may not be set together with name")
	default:
		c.Is("signerName", *p.SignerName, SignerName)
		c.Selector("labelSelector", p.LabelSelector)
	}
}

func validatePodCertificate(c check.Check, p *corev1.PodCertificateProjection) {
	c.Is("signerName", p.SignerName, SignerName)
	check.OneOf(c, "keyType", p.KeyType, "RSA3072", "RSA4096", "ECDSAP256", "ECDSAP384", "ECDSAP521", "ED25519")
	CertificateLife(c, p.SignerName, p.MaxExpirationSeconds)
	for key := range p.UserAnnotations {
		c.Add(validation.IsDomainPrefixedKey(c.Path("userAnnotations"), strings.ToLower(key)))
	}
	c.That("userAnnotations", "", apivalidation.ValidateAnnotationsSize(p.UserAnnotations) == nil, "is too large")
	c.IfSet("credentialBundlePath", p.CredentialBundlePath, projectedPath)
	c.IfSet("keyPath", p.KeyPath, projectedPath)
	c.IfSet("certificateChainPath", p.CertificateChainPath, projectedPath)
	if cmp.Or(p.CredentialBundlePath, p.KeyPath, p.CertificateChainPath) == "" {
		c.Required("", "must set at least one of credentialBundlePath, keyPath and certificateChainPath")
	}
}

// CertificateLife checks how long a pod's certificate may be asked to last. The conformance suite matches the messages.
func CertificateLife(c check.Check, signerName string, seconds *int32) {
	const name, hour, day = "maxExpirationSeconds", 3600, 24 * 3600
	longest := int32(91 * day)
	if domain, _, _ := strings.Cut(signerName, "/"); InDomain(domain, "kubernetes.io") {
		longest = day
	}
	switch {
	case seconds == nil:
	case *seconds < hour:
		c.Invalid(name, *seconds, "if provided, %s must be >= %d", name, hour)
	case *seconds > longest:
		c.Invalid(name, *seconds, "if provided, %s must be <= %d", name, longest)
	}
}

// InDomain reports whether name is a domain, or one below it.
func InDomain(name, domain string) bool { return name == domain || strings.HasSuffix(name, "."+domain) }
