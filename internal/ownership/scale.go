package ownership

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
)

// ScaleEntries returns the managedFields of parent's Scale: the owners of its replica count.
func ScaleEntries(parent metav1.Object, gv schema.GroupVersion, replicasPath []string) ([]metav1.ManagedFieldsEntry, error) {
	return scaleHandler(parent, gv, replicasPath).ToSubresource()
}

// ParentEntries returns the managedFields of parent after a write that left its Scale with the given entries.
func ParentEntries(parent metav1.Object, gv schema.GroupVersion, replicasPath []string, scale []metav1.ManagedFieldsEntry) ([]metav1.ManagedFieldsEntry, error) {
	return scaleHandler(parent, gv, replicasPath).ToParent(scale)
}

func scaleHandler(parent metav1.Object, gv schema.GroupVersion, replicasPath []string) *managedfields.ScaleHandler {
	entries := parent.GetManagedFields()
	path := fieldPath(replicasPath)
	paths := managedfields.ResourcePathMappings{gv.String(): path}
	// The handler drops the entries of any version that it has no path for.
	for _, entry := range entries {
		paths[entry.APIVersion] = path
	}
	return managedfields.NewScaleHandler(entries, gv, paths)
}
