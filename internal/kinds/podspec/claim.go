package podspec

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/registry/check"
)

// ValidateClaimSpec checks the spec of a PersistentVolumeClaim, for which c stands.
func ValidateClaimSpec(c check.Check, spec *corev1.PersistentVolumeClaimSpec) {
	validateAccessModes(c, spec.AccessModes)
	validateVolumeMode(c, spec.VolumeMode)
	c.Selector("selector", spec.Selector)
	size, sized := spec.Resources.Requests[corev1.ResourceStorage]
	if at := c.Field("resources").Key(string(corev1.ResourceStorage)); at.Require("", sized) {
		at.That("", size.String(), size.Sign() > 0, "must be greater than zero")
	}
	warnOfFractionalBytes(c, "resources.requests", spec.Resources.Requests)
	warnOfFractionalBytes(c, "resources.limits", spec.Resources.Limits)
	c.IfSet("storageClassName", ptr.Deref(spec.StorageClassName, ""), Subdomain)
	c.IfSet("volumeAttributesClassName", ptr.Deref(spec.VolumeAttributesClassName, ""), Subdomain)

	source, ref := spec.DataSource, spec.DataSourceRef
	check.Optional(c, "dataSource", source, validateDataSource)
	if ref != nil {
		validateDataSource(c.Field("dataSourceRef"), localReference(ref))
		c.IfSet("dataSourceRef.namespace", ptr.Deref(ref.Namespace, ""), Label)
	}
	if source != nil && ref != nil {
		same := ptr.Deref(ref.Namespace, "") == "" && equality.Semantic.DeepEqual(source, localReference(ref))
		c.That("", source.Name, same, "dataSource must match dataSourceRef")
	}
}

func localReference(ref *corev1.TypedObjectReference) *corev1.TypedLocalObjectReference {
	return &corev1.TypedLocalObjectReference{APIGroup: ref.APIGroup, Kind: ref.Kind, Name: ref.Name}
}

func validateDataSource(c check.Check, source *corev1.TypedLocalObjectReference) {
	c.Require("name", source.Name != "")
	c.Require("kind", source.Kind != "")
	group := ptr.Deref(source.APIGroup, "")
	c.That("", source.Kind, group != "" || source.Kind == "PersistentVolumeClaim", "must be 'PersistentVolumeClaim' when apiGroup is empty")
	c.IfSet("apiGroup", group, Subdomain)
}

// SettleDataSource makes a claim's two ways to name its source say the same. The older one,
// dataSource, has always been ignored unless it names a claim or a snapshot. wasSet says that
// the stored claim has a source, which a client may then name by either field.
func SettleDataSource(spec *corev1.PersistentVolumeClaimSpec, wasSet bool) {
	if ref := spec.DataSourceRef; ref != nil && ptr.Deref(ref.Namespace, "") != "" {
		spec.DataSourceRef = nil // CrossNamespaceVolumeDataSource is off
	}
	switch source, ref := spec.DataSource, spec.DataSourceRef; {
	case source == nil && ref != nil:
		spec.DataSource = localReference(ref)
	case source == nil || ref != nil:
	case wasSet || isClaimOrSnapshot(source):
		spec.DataSourceRef = &corev1.TypedObjectReference{APIGroup: source.APIGroup, Kind: source.Kind, Name: source.Name}
	default:
		spec.DataSource = nil
	}
}

func isClaimOrSnapshot(source *corev1.TypedLocalObjectReference) bool {
	group := ptr.Deref(source.APIGroup, "")
	return group == "" && source.Kind == "PersistentVolumeClaim" || group == "snapshot.storage.k8s.io" && source.Kind == "VolumeSnapshot"
}

func validateAccessModes(c check.Check, modes []corev1.PersistentVolumeAccessMode) {
	c.Require("accessModes", len(modes) > 0)
	for _, mode := range modes {
		check.OneOf(c, "accessModes", mode, corev1.ReadOnlyMany, corev1.ReadWriteMany, corev1.ReadWriteOnce, corev1.ReadWriteOncePod)
	}
	shared := slices.ContainsFunc(modes, func(mode corev1.PersistentVolumeAccessMode) bool { return mode != corev1.ReadWriteOncePod })
	c.Forbid("accessModes", shared && slices.Contains(modes, corev1.ReadWriteOncePod), "may not use ReadWriteOncePod with other access modes")
}

func validateVolumeMode(c check.Check, mode *corev1.PersistentVolumeMode) {
	check.NilOrOneOf(c, "volumeMode", mode, corev1.PersistentVolumeBlock, corev1.PersistentVolumeFilesystem)
}
