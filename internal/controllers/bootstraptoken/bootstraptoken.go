// Package bootstraptoken looks after the tokens with which kubeadm joins nodes.
package bootstraptoken

import (
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	"k8s.io/cluster-bootstrap/token/jws"
	"k8s.io/cluster-bootstrap/util/secrets"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/kinds/core"
	"proa.dev/proa/internal/store"
)

// NewCleaner returns the controller that deletes expired tokens.
func NewCleaner() control.Controller {
	return control.For("token-cleaner", func(v *control.View, secret *corev1.Secret) []control.Action {
		if secret.Namespace != metav1.NamespaceSystem || secret.Type != bootstrapapi.SecretTypeBootstrapToken || secret.DeletionTimestamp != nil || !expired(v, secret) {
			return nil
		}
		return []control.Action{workload.DeleteUnchanged(secret, metav1.DeletePropagationBackground)}
	}).As("token-cleaner")
}

// NewSigner returns the controller that signs the public cluster-info with each token, so that a
// node that has only a token can tell that it has found the right cluster.
func NewSigner() control.Controller {
	return control.Single("bootstrap-signer", planSignatures).As("bootstrap-signer")
}

func planSignatures(v *control.View) []control.Action {
	info := store.Get[*corev1.ConfigMap](v, metav1.NamespacePublic, bootstrapapi.ConfigMapClusterInfo)
	if info == nil || info.Data[bootstrapapi.KubeConfigKey] == "" {
		return nil
	}
	data := maps.Clone(info.Data)
	maps.DeleteFunc(data, func(key, _ string) bool { return strings.HasPrefix(key, bootstrapapi.JWSSignatureKeyPrefix) })
	for _, secret := range store.Find[*corev1.Secret](v, metav1.NamespaceSystem, store.Indexed(core.SecretsByType, string(bootstrapapi.SecretTypeBootstrapToken))) {
		id, named := secrets.ParseName(secret.Name)
		key := secrets.GetData(secret, bootstrapapi.BootstrapTokenSecretKey)
		if !named || key == "" || secrets.GetData(secret, bootstrapapi.BootstrapTokenIDKey) != id ||
			secrets.GetData(secret, bootstrapapi.BootstrapTokenUsageSigningKey) != "true" || expired(v, secret) {
			continue
		}
		if signature, err := jws.ComputeDetachedSignature(data[bootstrapapi.KubeConfigKey], id, key); err == nil {
			data[bootstrapapi.JWSSignatureKeyPrefix+id] = signature
		}
	}
	return []control.Action{control.Update(info, func(info *corev1.ConfigMap) { info.Data = data })}
}

// expired is also true of a token whose expiry can't be read.
func expired(v *control.View, secret *corev1.Secret) bool {
	left, over := secrets.GetExpiration(secret, v.Now())
	return over || left > 0 && v.Reached(v.Now().Add(left))
}
