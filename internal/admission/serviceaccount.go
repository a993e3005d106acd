package admission

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/storage/names"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/core"
	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

const (
	defaultAccount    = "default"
	tokenVolumePrefix = "kube-api-access-"
	tokenMountPath    = "/var/run/secrets/kubernetes.io/serviceaccount"
)

// accountOf returns a pod's service account. A new namespace gets its default one a moment later,
// and pods need not wait for that.
func accountOf(w *registry.Write, pod *corev1.Pod) (*corev1.ServiceAccount, error) {
	name := pod.Spec.ServiceAccountName
	if account := store.Get[*corev1.ServiceAccount](w.View, w.Namespace, name); account != nil {
		return account, nil
	}
	if name == defaultAccount {
		return &corev1.ServiceAccount{}, nil
	}
	return nil, forbid(w, "error looking up service account %s/%s: serviceaccount %q not found", w.Namespace, name, name)
}

// mountServiceAccount gives a pod its account's identity and pull secrets.
func mountServiceAccount(w *registry.Write, pod *corev1.Pod) error {
	if core.IsMirror(pod) {
		return nil // it must stay as its node wrote it
	}
	spec := &pod.Spec
	spec.ServiceAccountName = cmp.Or(spec.ServiceAccountName, defaultAccount)
	spec.DeprecatedServiceAccount = spec.ServiceAccountName
	account, err := accountOf(w, pod)
	if err != nil {
		return err
	}
	if len(spec.ImagePullSecrets) == 0 {
		spec.ImagePullSecrets = slices.Clone(account.ImagePullSecrets)
	}
	if ptr.Deref(cmp.Or(spec.AutomountServiceAccountToken, account.AutomountServiceAccountToken), true) {
		mountToken(spec)
	}
	return nil
}

func mountToken(spec *corev1.PodSpec) {
	existing := slices.IndexFunc(spec.Volumes, func(v corev1.Volume) bool { return strings.HasPrefix(v.Name, tokenVolumePrefix) })
	volume, needed := names.SimpleNameGenerator.GenerateName(tokenVolumePrefix), false
	if existing >= 0 {
		volume = spec.Volumes[existing].Name
	}
	for c := range podspec.AllContainers(spec) {
		if !slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == tokenMountPath }) {
			c.VolumeMounts, needed = append(c.VolumeMounts, corev1.VolumeMount{Name: volume, ReadOnly: true, MountPath: tokenMountPath}), true
		}
	}
	if needed && existing < 0 {
		spec.Volumes = append(spec.Volumes, corev1.Volume{Name: volume, VolumeSource: corev1.VolumeSource{Projected: tokenVolume()}})
	}
}

// tokenVolume holds the three files that client libraries look for inside a pod.
func tokenVolume() *corev1.ProjectedVolumeSource {
	return &corev1.ProjectedVolumeSource{
		DefaultMode: new(corev1.ProjectedVolumeSourceDefaultMode),
		Sources: []corev1.VolumeProjection{
			// The odd seven seconds mark a token that was mounted without being asked for.
			{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token", ExpirationSeconds: new(int64(3607))}},
			{ConfigMap: &corev1.ConfigMapProjection{
				LocalObjectReference: corev1.LocalObjectReference{Name: "kube-root-ca.crt"},
				Items:                []corev1.KeyToPath{{Key: "ca.crt", Path: "ca.crt"}},
			}},
			{DownwardAPI: &corev1.DownwardAPIProjection{Items: []corev1.DownwardAPIVolumeFile{
				{Path: "namespace", FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "metadata.namespace"}},
			}}},
		},
	}
}

// checkServiceAccount runs after webhooks, which may have changed the account.
func checkServiceAccount(w *registry.Write, pod *corev1.Pod) error {
	if core.IsMirror(pod) {
		if what := apiReference(pod); what != "" {
			return forbid(w, "a mirror pod may not reference %s", what)
		}
		return nil
	}
	account, err := accountOf(w, pod)
	if err != nil || account.Annotations["kubernetes.io/enforce-mountable-secrets"] != "true" {
		return err
	}
	for _, pull := range pod.Spec.ImagePullSecrets {
		if !slices.Contains(account.ImagePullSecrets, pull) {
			return forbid(w, "service account %s does not list the image pull secret %q", account.Name, pull.Name)
		}
	}
	for _, name := range mountedSecrets(&pod.Spec) {
		if !slices.ContainsFunc(account.Secrets, func(s corev1.ObjectReference) bool { return s.Name == name }) {
			return forbid(w, "service account %s does not list the secret %q", account.Name, name)
		}
	}
	return nil
}

func mountedSecrets(spec *corev1.PodSpec) (secrets []string) {
	for _, v := range spec.Volumes {
		if v.Secret != nil {
			secrets = append(secrets, v.Secret.SecretName)
		}
	}
	for c := range podspec.AllContainers(spec) {
		for _, env := range c.Env {
			if env.ValueFrom != nil && env.ValueFrom.SecretKeyRef != nil {
				secrets = append(secrets, env.ValueFrom.SecretKeyRef.Name)
			}
		}
		for _, from := range c.EnvFrom {
			if from.SecretRef != nil {
				secrets = append(secrets, from.SecretRef.Name)
			}
		}
	}
	return secrets
}

// apiReference names something in the API that a pod uses, or returns "". A node may read what its
// pods use, so it must not be able to make a pod that uses anything.
func apiReference(pod *corev1.Pod) string {
	switch spec := &pod.Spec; {
	case spec.ServiceAccountName != "":
		return "service accounts"
	case len(spec.ImagePullSecrets) > 0 || len(mountedSecrets(spec)) > 0:
		return "secrets"
	case len(spec.ResourceClaims) > 0:
		return "resource claims"
	}
	for c := range podspec.AllContainers(&pod.Spec) {
		if len(c.EnvFrom) > 0 || slices.ContainsFunc(c.Env, func(e corev1.EnvVar) bool { return e.ValueFrom != nil && e.ValueFrom.ConfigMapKeyRef != nil }) {
			return "config maps"
		}
	}
	for _, v := range pod.Spec.Volumes {
		selfContained := v.EmptyDir != nil || v.HostPath != nil || v.DownwardAPI != nil || v.NFS != nil || v.Image != nil ||
			v.Projected != nil && !slices.ContainsFunc(v.Projected.Sources, func(p corev1.VolumeProjection) bool {
				return p != corev1.VolumeProjection{DownwardAPI: p.DownwardAPI}
			})
		if !selfContained {
			return "other objects, as volume " + v.Name + " does"
		}
	}
	return ""
}
