package core

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// Secrets hold credentials. No error or warning about one quotes its data, or a parser that has read it.
var Secrets = registry.Define(registry.Kind[*corev1.Secret]{
	Names:    namespaced("secrets"),
	Default:  defaultSecret,
	Validate: validateSecret,
	Fields:   map[string]func(*corev1.Secret) string{SecretsByType: func(s *corev1.Secret) string { return string(s.Type) }},
	Indexes:  map[string]func(*corev1.Secret) []string{SecretsByType: func(s *corev1.Secret) []string { return []string{string(s.Type)} }},
	Columns: []registry.Column[*corev1.Secret]{
		{Name: "Type", Value: func(s *corev1.Secret) any { return string(s.Type) }},
		{Name: "Data", Value: func(s *corev1.Secret) any { return int64(len(s.Data)) }},
		{Name: "Age"},
	},
})

// defaultSecret moves stringData, which only spares clients base64, into data.
func defaultSecret(s *corev1.Secret) {
	podspec.Fill(&s.Type, corev1.SecretTypeOpaque)
	if len(s.StringData) > 0 {
		data := make(map[string][]byte, len(s.Data)+len(s.StringData))
		maps.Copy(data, s.Data)
		for key, value := range s.StringData {
			data[key] = []byte(value)
		}
		s.Data, s.StringData = data, nil
	}
}

func validateSecret(c check.Check, s, old *corev1.Secret) {
	validateSize(c.Field("data"), validateKeys(c, "data", s.Data))
	validateSecretType(c, s)
	if old == nil {
		return
	}
	c.Unchanged("type", s.Type, old.Type)
	if ptr.Deref(old.Immutable, false) {
		c.Forbid("immutable", !ptr.Deref(s.Immutable, false), sealed)
		c.Forbid("data", !maps.EqualFunc(s.Data, old.Data, bytes.Equal), sealed)
	}
}

// validateSecretType wants the keys that a Secret's type promises.
func validateSecretType(c check.Check, s *corev1.Secret) {
	has := func(key string) bool {
		_, set := s.Data[key]
		return set
	}
	require := func(key string, present bool) bool { return c.Field("data").Key(key).Require("", present) }
	requireJSON := func(key string) {
		if require(key, has(key)) && json.Unmarshal(s.Data[key], new(map[string]json.RawMessage)) != nil {
			c.Field("data").Key(key).Invalid("", "<secret contents redacted>", "must be a JSON object")
		}
	}
	switch s.Type {
	case corev1.SecretTypeServiceAccountToken:
		c.Field("metadata.annotations").Key(corev1.ServiceAccountNameKey).Require("", s.Annotations[corev1.ServiceAccountNameKey] != "")
	case corev1.SecretTypeDockercfg:
		requireJSON(corev1.DockerConfigKey)
	case corev1.SecretTypeDockerConfigJson:
		requireJSON(corev1.DockerConfigJsonKey)
	case corev1.SecretTypeBasicAuth:
		either := has(corev1.BasicAuthUsernameKey) || has(corev1.BasicAuthPasswordKey)
		require(corev1.BasicAuthUsernameKey, either)
		require(corev1.BasicAuthPasswordKey, either)
	case corev1.SecretTypeSSHAuth:
		require(corev1.SSHAuthPrivateKey, len(s.Data[corev1.SSHAuthPrivateKey]) > 0)
	case corev1.SecretTypeTLS:
		require(corev1.TLSCertKey, has(corev1.TLSCertKey))
		require(corev1.TLSPrivateKeyKey, has(corev1.TLSPrivateKeyKey))
		if _, err := tls.X509KeyPair(s.Data[corev1.TLSCertKey], s.Data[corev1.TLSPrivateKeyKey]); err != nil {
			c.Warn("", "tls: tls.crt and tls.key are not a certificate and its key in PEM")
		}
	}
}
