package podspec

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation"

	"proa.dev/proa/internal/registry/check"
)

func (r *rules) validateEnv(c check.Check, container *corev1.Container) {
	check.Each(c, "env", container.Env, func(c check.Check, env *corev1.EnvVar) {
		c.Is("name", env.Name, validation.IsRelaxedEnvVarName)
		if env.ValueFrom != nil {
			if env.Value != "" {
				c.Invalid("valueFrom", "", "may not be specified when `value` is not empty")
			}
			r.validateValueFrom(c.Field("valueFrom"), env.ValueFrom)
		}
	})
	for i, from := range container.EnvFrom {
		source := c.Field("envFrom").Index(i)
		source.IfSet("prefix", from.Prefix, validation.IsRelaxedEnvVarName)
		c.That("envFrom", "", (from.ConfigMapRef == nil) != (from.SecretRef == nil), "each source must set one of configMapRef and secretRef")
		if from.ConfigMapRef != nil {
			source.Is("configMapRef.name", from.ConfigMapRef.Name, namePrefix)
		}
		if from.SecretRef != nil {
			source.Is("secretRef.name", from.SecretRef.Name, namePrefix)
		}
	}
}

// namePrefix is Subdomain, but lets a name end in a dash, as envFrom always has.
func namePrefix(name string) []string { return apivalidation.NameIsDNSSubdomain(name, true) }

func (r *rules) validateValueFrom(c check.Check, from *corev1.EnvVarSource) {
	if count(from.FieldRef != nil, from.ResourceFieldRef != nil, from.ConfigMapKeyRef != nil, from.SecretKeyRef != nil, from.FileKeyRef != nil) != 1 {
		c.Invalid("", "", "must set exactly one of fieldRef, resourceFieldRef, configMapKeyRef, secretKeyRef and fileKeyRef")
	}
	if ref := from.FieldRef; ref != nil {
		validateFieldRef(c.Field("fieldRef"), ref, "metadata.name", "metadata.namespace", "metadata.uid", "spec.nodeName",
			"spec.serviceAccountName", "status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs")
	}
	check.Optional(c, "resourceFieldRef", from.ResourceFieldRef, validateResourceFieldRef)
	if ref := from.ConfigMapKeyRef; ref != nil {
		c.Is("configMapKeyRef.name", ref.Name, Subdomain)
		c.Is("configMapKeyRef.key", ref.Key, validation.IsConfigMapKey)
	}
	if ref := from.SecretKeyRef; ref != nil {
		c.Is("secretKeyRef.name", ref.Name, Subdomain)
		c.Is("secretKeyRef.key", ref.Key, validation.IsConfigMapKey)
	}
	check.Optional(c, "fileKeyRef", from.FileKeyRef, r.validateFileKeyRef)
}

// count returns how many of some conditions hold.
func count(conditions ...bool) (n int) {
	for _, holds := range conditions {
		if holds {
			n++
		}
	}
	return n
}

func (r *rules) validateFileKeyRef(c check.Check, ref *corev1.FileKeySelector) {
	c.Is("key", ref.Key, validation.IsRelaxedEnvVarName)
	c.Is("path", ref.Path, noBacksteps)
	if volume := r.volumes[ref.VolumeName]; volume == nil {
		c.NotFound("volumeName", ref.VolumeName)
	} else if volume.EmptyDir == nil {
		c.Invalid("volumeName", ref.VolumeName, "referenced volume must be of type emptyDir")
	}
}

// validateFieldRef wants a reference to one label, one annotation, or one of the allowed fields.
func validateFieldRef(c check.Check, ref *corev1.ObjectFieldSelector, allowed ...string) {
	if !c.Require("fieldPath", ref.FieldPath != "") {
		return
	}
	if ref.APIVersion != "v1" {
		c.Invalid("fieldPath", ref.FieldPath, "a pod has no version %q: set apiVersion to v1", ref.APIVersion)
		return
	}
	subscripted, closed := strings.CutSuffix(ref.FieldPath, "']")
	switch entries, key, opened := strings.Cut(subscripted, "['"); {
	case opened && closed && entries == "metadata.labels":
		c.Is("", key, content.IsLabelKey)
	case opened && closed && entries == "metadata.annotations":
		c.Is("", strings.ToLower(key), content.IsLabelKey)
	case ref.FieldPath == "spec.host": // the first name of spec.nodeName
		check.OneOf(c, "fieldPath", "spec.nodeName", allowed...)
	default:
		check.OneOf(c, "fieldPath", ref.FieldPath, allowed...)
	}
}

func validateResourceFieldRef(c check.Check, ref *corev1.ResourceFieldSelector) {
	bound, name, _ := strings.Cut(ref.Resource, ".")
	hugePages := (bound == "limits" || bound == "requests") && IsHugePages(corev1.ResourceName(name))
	if !hugePages && !check.OneOf(c, "resource", ref.Resource, "limits.cpu", "limits.ephemeral-storage", "limits.memory",
		"requests.cpu", "requests.ephemeral-storage", "requests.memory") {
		return
	}
	switch divisor := ref.Divisor; { // a copy, since String caches its result
	case divisor.IsZero():
	case name == string(corev1.ResourceCPU):
		check.OneOf(c, "divisor", divisor.String(), "1m", "1")
	default:
		check.OneOf(c, "divisor", divisor.String(), "1", "1k", "1M", "1G", "1T", "1P", "1E", "1Ki", "1Mi", "1Gi", "1Ti", "1Pi", "1Ei")
	}
}
