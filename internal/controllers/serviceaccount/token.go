package serviceaccount

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/store"
)

// A Signer makes the token that a Secret holds for an account.
type Signer func(*corev1.ServiceAccount, *corev1.Secret) (string, error)

// NewTokens returns a controller that fills in each Secret of type kubernetes.io/service-account-token,
// and deletes it with its account. Pods use no such Secrets; they are for clients that can't renew a token.
func NewTokens(sign Signer, rootCA []byte) control.Controller {
	return control.For("serviceaccount-token", func(v *control.View, secret *corev1.Secret) []control.Action {
		if secret.Type != corev1.SecretTypeServiceAccountToken || secret.DeletionTimestamp != nil {
			return nil
		}
		account := store.Get[*corev1.ServiceAccount](v, secret.Namespace, secret.Annotations[corev1.ServiceAccountNameKey])
		if uid := secret.Annotations[corev1.ServiceAccountUIDKey]; account == nil || uid != "" && uid != string(account.UID) {
			return []control.Action{control.Delete(secret)}
		}
		if token := secret.Data[corev1.ServiceAccountTokenKey]; len(token) > 0 {
			return []control.Action{fill(secret, account, token, rootCA)}
		}
		return []control.Action{control.Call("issue a token", func(ctx context.Context, client *control.Client) error {
			token, err := sign(account, secret)
			if err != nil {
				return err
			}
			return client.Do(ctx, fill(secret, account, []byte(token), rootCA))
		})}
	})
}

func fill(secret *corev1.Secret, account *corev1.ServiceAccount, token, rootCA []byte) control.Action {
	return control.Update(secret, func(secret *corev1.Secret) {
		metav1.SetMetaDataAnnotation(&secret.ObjectMeta, corev1.ServiceAccountUIDKey, string(account.UID))
		if secret.Data == nil {
			secret.Data = map[string][]byte{}
		}
		secret.Data[corev1.ServiceAccountTokenKey] = token
		secret.Data[corev1.ServiceAccountRootCAKey] = rootCA
		secret.Data[corev1.ServiceAccountNamespaceKey] = []byte(secret.Namespace)
	})
}
