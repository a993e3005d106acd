// Package localvolume provisions volumes that are folders on a node, so that a claim needs no add-on.
//
// A node may neither write PersistentVolumes nor read those that its pods don't use, so the two sides talk through
// annotations on the Node. It says where it keeps folders, and makes one when a pod first mounts it.
package localvolume

import (
	"cmp"
	"path"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/admission"
	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/storage"
	"proa.dev/proa/internal/store"
)

const (
	name, account = "local-volume", "persistent-volume-binder"

	provisioner = "proa.dev/local"
	className   = "local"
	// folderAnnotation, on a Node, is the folder that holds its volumes.
	folderAnnotation = "proa.dev/local-volumes"
	// offeredAnnotation, on kube-system, says that the class has been made. It never is again.
	offeredAnnotation = "proa.dev/local-class-made"
	// finalizer keeps a volume until its folder is dealt with, in whichever order it and its claim are deleted.
	finalizer = "proa.dev/local-folder"
)

// NewClass returns the controller that makes the StorageClass, when the first node that can serve it has come.
func NewClass() control.Controller { return control.Single(name, planClass).As(account) }

func planClass(v *control.View) (actions []control.Action) {
	system := store.Get[*corev1.Namespace](v, "", metav1.NamespaceSystem)
	if system == nil || metav1.HasAnnotation(system.ObjectMeta, offeredAnnotation) || !anyNodeServes(v) {
		return nil
	}
	if store.Get[*storagev1.StorageClass](v, "", className) == nil {
		class := &storagev1.StorageClass{
			ObjectMeta: metav1.ObjectMeta{Name: className}, Provisioner: provisioner, VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
		}
		if admission.DefaultStorageClass(v) == nil {
			class.Annotations = map[string]string{"storageclass.kubernetes.io/is-default-class": "true"}
		}
		actions = append(actions, control.Create(class))
	}
	return append(actions, control.Update(system, func(ns *corev1.Namespace) { metav1.SetMetaDataAnnotation(&ns.ObjectMeta, offeredAnnotation, "true") }))
}

func anyNodeServes(v *control.View) bool {
	for _, node := range store.List[*corev1.Node](v, "") {
		if path.IsAbs(node.Annotations[folderAnnotation]) {
			return true
		}
	}
	return false
}

// NewProvisioner returns the controller that makes a claim's volume, once the scheduler has chosen its node.
func NewProvisioner() control.Controller { return control.For(name, planClaim).As(account) }

func planClaim(v *control.View, c *corev1.PersistentVolumeClaim) []control.Action {
	if c.Annotations[volumehelper.AnnStorageProvisioner] != provisioner || c.Spec.VolumeName != "" || c.DeletionTimestamp != nil {
		return nil
	}
	class, volume := storage.ClassOf(v, c), "pvc-"+string(c.UID)
	if class == nil || store.Get[*corev1.PersistentVolume](v, "", volume) != nil {
		return nil
	}
	if field := unsupported(c, class); field != "" {
		return []control.Action{control.Warning(c, "ProvisioningFailed", "%s doesn't support %s", provisioner, field)}
	}
	node := store.Get[*corev1.Node](v, "", c.Annotations[volumehelper.AnnSelectedNode])
	if node == nil { // so that the scheduler chooses again
		return []control.Action{control.Update(c, func(c *corev1.PersistentVolumeClaim) { delete(c.Annotations, volumehelper.AnnSelectedNode) })}
	}
	folder, host := node.Annotations[folderAnnotation], node.Labels[corev1.LabelHostname]
	if !path.IsAbs(folder) || host == "" {
		return []control.Action{control.Warning(c, "ProvisioningFailed", "Node %s keeps no local volumes; give the class allowedTopologies that leave it out", node.Name)}
	}
	pv := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: volume, Finalizers: []string{finalizer}, Annotations: map[string]string{
			volumehelper.AnnDynamicallyProvisioned: provisioner, volumehelper.AnnSelectedNode: node.Name,
		}},
		Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: path.Join(folder, volume)}},
			Capacity:               corev1.ResourceList{corev1.ResourceStorage: *c.Spec.Resources.Requests.Storage()},
			AccessModes:            c.Spec.AccessModes, StorageClassName: class.Name,
			PersistentVolumeReclaimPolicy: ptr.Deref(class.ReclaimPolicy, corev1.PersistentVolumeReclaimDelete),
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{host}}},
			}}}},
		},
	}
	storage.SetAside(pv, c)
	return []control.Action{control.Create(pv), control.Normal(c, "ProvisioningSucceeded", "Successfully provisioned volume %s", volume)}
}

func unsupported(c *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) string {
	when := func(asked bool, field string) string {
		if asked {
			return field
		}
		return ""
	}
	return cmp.Or(
		when(!storage.WaitsForConsumer(class), "a class whose volumeBindingMode is Immediate"),
		when(len(class.Parameters)+len(class.MountOptions) > 0, "a class with parameters or mountOptions"),
		when(ptr.Deref(c.Spec.VolumeMode, "") == corev1.PersistentVolumeBlock, "spec.volumeMode: Block"),
		when(c.Spec.DataSource != nil || c.Spec.DataSourceRef != nil, "spec.dataSource"),
		when(c.Spec.Selector != nil, "spec.selector"),
		when(ptr.Deref(c.Spec.VolumeAttributesClassName, "") != "", "spec.volumeAttributesClassName"),
	)
}
