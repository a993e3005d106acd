package serviceaccount

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/auth/node"
	"proa.dev/proa/internal/auth/token"
	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/store"
)

const day = 24 * time.Hour

// NewCleaner returns the controller that retires the token Secrets that Kubernetes once made for
// every account. One that is unused for period stops working, and after another it is deleted.
func NewCleaner(period time.Duration) control.Controller {
	const name = "legacy-service-account-token-cleaner"
	return control.For(name, func(v *control.View, secret *corev1.Secret) []control.Action {
		if secret.Type != corev1.SecretTypeServiceAccountToken || secret.DeletionTimestamp != nil {
			return nil
		}
		return planCleaning(v, secret, period)
	}).As(name)
}

func planCleaning(v *control.View, secret *corev1.Secret, period time.Duration) []control.Action {
	// The day's notice is for an administrator who takes the label off, and needs time to use the token.
	noticed := control.Recall[time.Time](v)
	if !unused(v, secret, period) {
		*noticed = time.Time{}
		return nil
	}
	if invalid, err := time.Parse(time.DateOnly, secret.Labels[token.InvalidSinceLabel]); err == nil {
		if *noticed = (time.Time{}); v.Reached(invalid.Add(day + period)) {
			return []control.Action{workload.DeleteUnchanged(secret, metav1.DeletePropagationBackground)}
		}
		return nil
	}
	if noticed.IsZero() {
		*noticed = v.Now()
	}
	if !v.Reached(noticed.Add(day)) {
		return nil
	}
	return []control.Action{control.Update(secret, func(secret *corev1.Secret) {
		metav1.SetMetaDataLabel(&secret.ObjectMeta, token.InvalidSinceLabel, v.Now().UTC().Format(time.DateOnly))
	})}
}

// unused is never true of a Secret that its account does not list, since a person made that one.
func unused(v *control.View, secret *corev1.Secret, period time.Duration) bool {
	account := store.Get[*corev1.ServiceAccount](v, secret.Namespace, secret.Annotations[corev1.ServiceAccountNameKey])
	if account == nil || !slices.ContainsFunc(account.Secrets, func(ref corev1.ObjectReference) bool { return ref.Name == secret.Name }) {
		return false
	}
	last := secret.CreationTimestamp.Time
	if used, err := time.Parse(time.DateOnly, secret.Labels[token.LastUsedLabel]); err == nil && used.Add(day).After(last) {
		last = used.Add(day)
	}
	if !v.Reached(last.Add(period)) {
		return false
	}
	// Looking again tomorrow costs less than looking at each write to a pod.
	mounts := func(pod *corev1.Pod) bool { return node.UsesSecret(pod, secret.Name) }
	return !slices.ContainsFunc(store.List[*corev1.Pod](v.Unwatched(), secret.Namespace), mounts) || v.Reached(v.Now().Add(day))
}
