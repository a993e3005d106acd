package core

import (
	"context"
	"fmt"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// serviceAccounts are the identities that pods run as.
func serviceAccounts(config Config) *registry.Resource {
	return registry.Define(registry.Kind[*corev1.ServiceAccount]{
		Names: namespaced("serviceaccounts", "sa"),
		Prepare: infallible(func(account, _ *corev1.ServiceAccount) {
			if len(account.Secrets) > 0 { // they can only be Secrets, in the same namespace
				account.Secrets = mapped(account.Secrets, func(secret corev1.ObjectReference) corev1.ObjectReference {
					return corev1.ObjectReference{Name: secret.Name}
				})
			}
		}),
		Validate: func(c check.Check, account, old *corev1.ServiceAccount) {
			const enforce = "kubernetes.io/enforce-mountable-secrets"
			if _, set := account.Annotations[enforce]; set && (old == nil || old.Annotations[enforce] == "") {
				c.Field("metadata.annotations").Key(enforce).Warn("", "deprecated; keep secrets apart with namespaces instead")
			}
		},
		Deletion: registry.Deletion[*corev1.ServiceAccount]{ReturnsObject: true},
		Actions: []registry.Action[*corev1.ServiceAccount]{{
			Name: "token",
			Kind: authenticationv1.SchemeGroupVersion.WithKind("TokenRequest"),
			New:  func() registry.Object { return &authenticationv1.TokenRequest{} },
			Do:   config.requestToken,
		}},
	})
}

func (config Config) requestToken(ctx context.Context, w *registry.Write, account *corev1.ServiceAccount) (registry.Object, error) {
	request := w.Object.(*authenticationv1.TokenRequest)
	if request.UID != "" && request.UID != account.UID {
		return nil, apierrors.NewConflict(authenticationv1.Resource("TokenRequest"), account.Name,
			fmt.Errorf("the UID in the token request (%s) does not match the UID of the service account (%s)", request.UID, account.UID))
	}
	request.UID, request.CreationTimestamp, request.Status = account.UID, now(), authenticationv1.TokenRequestStatus{}
	podspec.FillPointer(&request.Spec.ExpirationSeconds, 3600)
	err := refusal("TokenRequest", account.Name, func(c check.Check) {
		podspec.TokenLifetime(c, "spec.expirationSeconds", request.Spec.ExpirationSeconds)
	})
	if err != nil {
		return nil, err
	}
	if config.IssueToken == nil {
		return nil, apierrors.NewServiceUnavailable("this server has no key to sign service account tokens with")
	}
	if err := config.IssueToken(ctx, w, account, request); err != nil {
		return nil, err
	}
	return request, nil
}
