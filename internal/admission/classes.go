package admission

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/core"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// defaultClass returns the name of the newest class of type T that an annotation marks as the default, or nil.
func defaultClass[T store.Object](view store.Reader, annotations ...string) (name *string) {
	var newest store.Object
	for _, class := range store.List[T](view, "") {
		isDefault := slices.ContainsFunc(annotations, func(key string) bool { return class.GetAnnotations()[key] == "true" })
		if isDefault && (newest == nil || class.GetCreationTimestamp().After(newest.GetCreationTimestamp().Time)) {
			newest, name = class, new(class.GetName())
		}
	}
	return name
}

// DefaultStorageClass returns the name of the class for claims that name none, or nil.
func DefaultStorageClass(view store.Reader) *string {
	return defaultClass[*storagev1.StorageClass](view, "storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class")
}

func defaultStorageClass(w *registry.Write, claim *corev1.PersistentVolumeClaim) error {
	if !volume.PersistentVolumeClaimHasClass(claim) {
		claim.Spec.StorageClassName = DefaultStorageClass(w.View)
	}
	return nil
}

func defaultIngressClass(w *registry.Write, ingress *networkingv1.Ingress) error {
	if _, annotated := ingress.Annotations["kubernetes.io/ingress.class"]; !annotated && ingress.Spec.IngressClassName == nil {
		ingress.Spec.IngressClassName = defaultClass[*networkingv1.IngressClass](w.View, networkingv1.AnnotationIsDefaultIngressClass)
	}
	return nil
}

// protectStorage adds the finalizer that keeps a storage object while something uses it.
func protectStorage(_ context.Context, w *registry.Write) error {
	var finalizer string
	switch w.Object.(type) {
	case *corev1.PersistentVolumeClaim:
		finalizer = "kubernetes.io/pvc-protection"
	case *corev1.PersistentVolume:
		finalizer = "kubernetes.io/pv-protection"
	case *storagev1.VolumeAttributesClass:
		finalizer = "kubernetes.io/vac-protection"
	}
	if finalizer != "" && w.Operation == registry.Create && !slices.Contains(w.Object.GetFinalizers(), finalizer) {
		w.Object.SetFinalizers(append(w.Object.GetFinalizers(), finalizer))
	}
	return nil
}

func checkClaimResize(w *registry.Write, claim, old *corev1.PersistentVolumeClaim) error {
	if old == nil || claim.Spec.Resources.Requests.Storage().Cmp(*old.Spec.Resources.Requests.Storage()) <= 0 {
		return nil
	}
	if old.Status.Phase != corev1.ClaimBound {
		return forbid(w, "only a bound claim can be expanded")
	}
	class := store.Get[*storagev1.StorageClass](w.View, "", volume.GetPersistentVolumeClaimClass(old))
	if class == nil || !ptr.Deref(class.AllowVolumeExpansion, false) {
		return forbid(w, "only dynamically provisioned pvc can be resized and the storageclass that provisions the pvc must support resize")
	}
	return nil
}

func csiDriversOf(view store.Reader, pod *corev1.Pod) (drivers []string) {
	for _, v := range pod.Spec.Volumes {
		if v.CSI != nil {
			drivers = append(drivers, v.CSI.Driver)
		}
	}
	for _, name := range core.ClaimNames(pod) {
		if claim := store.Get[*corev1.PersistentVolumeClaim](view, pod.Namespace, name); claim != nil {
			if pv := store.Get[*corev1.PersistentVolume](view, "", claim.Spec.VolumeName); pv != nil && pv.Spec.CSI != nil {
				drivers = append(drivers, pv.Spec.CSI.Driver)
			}
		}
	}
	return drivers
}
