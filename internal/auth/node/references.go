package node

import (
	"slices"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/core"
	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/store"
)

// nodeOf returns an object's spec.nodeName, or "" if there is no such object.
func nodeOf(view store.Reader, resource, namespace, name string) string {
	switch resource {
	case "pods":
		if pod := store.Get[*corev1.Pod](view, namespace, name); pod != nil {
			return pod.Spec.NodeName
		}
	case "podcertificaterequests":
		if request := store.Get[*certificatesv1.PodCertificateRequest](view, namespace, name); request != nil {
			return string(request.Spec.NodeName)
		}
	case "resourceslices":
		if slice := store.Get[*resourcev1.ResourceSlice](view, "", name); slice != nil {
			return ptr.Deref(slice.Spec.NodeName, "")
		}
	case "volumeattachments":
		if attachment := store.Get[*storagev1.VolumeAttachment](view, "", name); attachment != nil {
			return attachment.Spec.NodeName
		}
	}
	return ""
}

// pods leaves out mirror pods: a node makes those itself, and so could have them refer to anything.
func (n node) pods(namespace string) []*corev1.Pod {
	return slices.DeleteFunc(store.Find[*corev1.Pod](n.view, namespace, store.Indexed(core.PodsByNode, n.name)), func(pod *corev1.Pod) bool {
		_, isMirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
		return isMirror
	})
}

// hasPod reports whether one of the node's pods uses the named object.
func (n node) hasPod(namespace, name string, uses func(*corev1.Pod, string) bool) bool {
	return namespace != "" && name != "" &&
		slices.ContainsFunc(n.pods(namespace), func(pod *corev1.Pod) bool { return pod.Namespace == namespace && uses(pod, name) })
}

// hasVolume believes a volume about which claim it serves. A claim's author can name any volume.
func (n node) hasVolume(name string) bool {
	volume := store.Get[*corev1.PersistentVolume](n.view, "", name)
	return volume != nil && volume.Spec.ClaimRef != nil && n.hasPod(volume.Spec.ClaimRef.Namespace, volume.Spec.ClaimRef.Name, usesClaim)
}

func (n node) hasVolumeWithSecret(namespace, name string) bool {
	if namespace == "" || name == "" {
		return false
	}
	for _, pod := range n.pods("") {
		for _, claimName := range core.ClaimNames(pod) {
			claim := store.Get[*corev1.PersistentVolumeClaim](n.view, pod.Namespace, claimName)
			if claim == nil || !n.hasVolume(claim.Spec.VolumeName) {
				continue
			}
			volume := store.Get[*corev1.PersistentVolume](n.view, "", claim.Spec.VolumeName)
			if slices.Contains(mountSecrets(volume), corev1.SecretReference{Namespace: namespace, Name: name}) {
				return true
			}
		}
	}
	return false
}

// mountSecrets are those that a node needs for a bound volume. A CSI controller's are not among them.
func mountSecrets(volume *corev1.PersistentVolume) (secrets []corev1.SecretReference) {
	var refs []*corev1.SecretReference
	switch source := &volume.Spec.PersistentVolumeSource; {
	case source.CSI != nil:
		refs = append(refs, source.CSI.NodeStageSecretRef, source.CSI.NodePublishSecretRef, source.CSI.NodeExpandSecretRef)
	case source.ISCSI != nil:
		refs = append(refs, source.ISCSI.SecretRef)
	case source.FlexVolume != nil:
		refs = append(refs, source.FlexVolume.SecretRef)
	case source.AzureFile != nil:
		refs = append(refs, &corev1.SecretReference{Name: source.AzureFile.SecretName, Namespace: ptr.Deref(source.AzureFile.SecretNamespace, "")})
	}
	for _, ref := range refs {
		if ref != nil {
			secret := *ref
			podspec.Fill(&secret.Namespace, volume.Spec.ClaimRef.Namespace)
			secrets = append(secrets, secret)
		}
	}
	return secrets
}

func usesAccount(pod *corev1.Pod, name string) bool { return pod.Spec.ServiceAccountName == name }

func usesClaim(pod *corev1.Pod, name string) bool { return slices.Contains(core.ClaimNames(pod), name) }

func usesResourceClaim(pod *corev1.Pod, name string) bool {
	return slices.Contains(core.ResourceClaimNames(pod), name)
}

// UsesSecret reports whether a pod mounts, reads or pulls with a Secret of its namespace.
func UsesSecret(pod *corev1.Pod, name string) bool {
	return slices.Contains(referencesOf(pod).secrets, name)
}

func usesConfigMap(pod *corev1.Pod, name string) bool {
	return slices.Contains(referencesOf(pod).configMaps, name)
}

// references name the objects whose content a pod is given.
type references struct{ secrets, configMaps []string }

// referencesOf returns what a node must read to run a pod.
func referencesOf(pod *corev1.Pod) (r references) {
	for i := range pod.Spec.ImagePullSecrets {
		r.addSecret(&pod.Spec.ImagePullSecrets[i])
	}
	for container := range podspec.AllContainers(&pod.Spec) {
		r.addEnvironment(container)
	}
	for i := range pod.Spec.Volumes {
		r.addVolume(&pod.Spec.Volumes[i].VolumeSource)
	}
	return r
}

func (r *references) addSecret(ref *corev1.LocalObjectReference) {
	if ref != nil {
		r.secrets = append(r.secrets, ref.Name)
	}
}

func (r *references) addEnvironment(container *corev1.Container) {
	for _, from := range container.EnvFrom {
		if from.SecretRef != nil {
			r.secrets = append(r.secrets, from.SecretRef.Name)
		}
		if from.ConfigMapRef != nil {
			r.configMaps = append(r.configMaps, from.ConfigMapRef.Name)
		}
	}
	for _, variable := range container.Env {
		switch from := variable.ValueFrom; {
		case from == nil:
		case from.SecretKeyRef != nil:
			r.secrets = append(r.secrets, from.SecretKeyRef.Name)
		case from.ConfigMapKeyRef != nil:
			r.configMaps = append(r.configMaps, from.ConfigMapKeyRef.Name)
		}
	}
}

func (r *references) addVolume(source *corev1.VolumeSource) {
	switch {
	case source.Secret != nil:
		r.secrets = append(r.secrets, source.Secret.SecretName)
	case source.ConfigMap != nil:
		r.configMaps = append(r.configMaps, source.ConfigMap.Name)
	case source.Projected != nil:
		for _, part := range source.Projected.Sources {
			if part.Secret != nil {
				r.secrets = append(r.secrets, part.Secret.Name)
			}
			if part.ConfigMap != nil {
				r.configMaps = append(r.configMaps, part.ConfigMap.Name)
			}
		}
	case source.CSI != nil:
		r.addSecret(source.CSI.NodePublishSecretRef)
	case source.ISCSI != nil:
		r.addSecret(source.ISCSI.SecretRef)
	case source.FlexVolume != nil:
		r.addSecret(source.FlexVolume.SecretRef)
	case source.AzureFile != nil:
		r.secrets = append(r.secrets, source.AzureFile.SecretName)
	}
}
