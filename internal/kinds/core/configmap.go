package core

import (
	"bytes"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// ConfigMaps hold settings, which pods read as files or as variables.
var ConfigMaps = registry.Define(registry.Kind[*corev1.ConfigMap]{
	Names:    namespaced("configmaps", "cm"),
	Validate: validateConfigMap,
	Columns: []registry.Column[*corev1.ConfigMap]{
		{Name: "Data", Value: func(m *corev1.ConfigMap) any { return int64(len(m.Data) + len(m.BinaryData)) }},
		{Name: "Age"},
	},
})

func validateConfigMap(c check.Check, m, old *corev1.ConfigMap) {
	validateSize(c.Key(""), validateKeys(c, "data", m.Data)+validateKeys(c, "binaryData", m.BinaryData))
	for key := range m.BinaryData {
		if _, both := m.Data[key]; both {
			c.Field("data").Key(key).Invalid("", key, "duplicate of key present in binaryData")
		}
	}
	if old != nil && ptr.Deref(old.Immutable, false) {
		c.Forbid("immutable", !ptr.Deref(m.Immutable, false), sealed)
		c.Forbid("data", !maps.Equal(m.Data, old.Data), sealed)
		c.Forbid("binaryData", !maps.EqualFunc(m.BinaryData, old.BinaryData, bytes.Equal), sealed)
	}
}

// sealed is why an immutable ConfigMap or Secret can't change. Nodes rely on that, and stop watching it.
const sealed = "field is immutable when `immutable` is set"

// validateKeys wants keys that can be the names of files, and returns the size of the values.
func validateKeys[V string | []byte](c check.Check, name string, data map[string]V) (size int) {
	for key, value := range data {
		for _, fault := range validation.IsConfigMapKey(key) {
			c.Field(name).Key(key).Invalid("", key, "%s", fault)
		}
		size += len(value)
	}
	return size
}

func validateSize(c check.Check, size int) {
	if size > corev1.MaxSecretSize {
		c.Add(field.ErrorList{field.TooLong(c.Path(""), "", corev1.MaxSecretSize)})
	}
}
