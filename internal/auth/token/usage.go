package token

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/store"
)

// The labels of a token's Secret by which an unused one is retired. Each holds a date.
const (
	LastUsedLabel     = "kubernetes.io/legacy-token-last-used"
	InvalidSinceLabel = "kubernetes.io/legacy-token-invalid-since"
)

// noteUse dates the Secret that holds a token, once a day. It writes straight to the store, since
// admission could call a webhook that presents this very token.
func (i *Issuer) noteUse(ctx context.Context, c *claims, now time.Time) {
	today, view := now.UTC().Format(time.DateOnly), i.store.Snapshot()
	item := view.Get(store.Key{Resource: store.ResourceOf[*corev1.Secret](view.Schema()), Namespace: c.Namespace, Name: c.SecretName})
	if item == nil || item.Get(LastUsedLabel) == today {
		return
	}
	secret := item.Object.(*corev1.Secret).DeepCopy()
	metav1.SetMetaDataLabel(&secret.ObjectMeta, LastUsedLabel, today)
	_, _ = i.store.Commit(ctx, store.Write{Key: item.Key, Object: secret, Expect: item.Revision}) // the next use tries again
}
