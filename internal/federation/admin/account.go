package admin

import (
	"context"
	"fmt"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	applymetav1 "k8s.io/client-go/applyconfigurations/meta/v1"
	applyrbacv1 "k8s.io/client-go/applyconfigurations/rbac/v1"
	"k8s.io/client-go/kubernetes"

	"proa.dev/proa/internal/auth"
	"proa.dev/proa/internal/federation/api"
)

// adminGroup gains nothing by being bound in a member: it can read the hub's credential.
const adminGroup = auth.AdminGroup

const year = 365 * 24 * time.Hour

// enrol makes the hub's account in a member, and returns its token. The binding owns the account, so
// that the hub can give up both with one delete.
func enrol(ctx context.Context, member kubernetes.Interface, account string) ([]byte, error) {
	if _, err := member.CoreV1().Namespaces().Apply(ctx, applycorev1.Namespace(api.Namespace), forced()); err != nil {
		return nil, err
	}
	binding, err := member.RbacV1().ClusterRoleBindings().Apply(ctx, applyrbacv1.ClusterRoleBinding(account).
		WithRoleRef(applyrbacv1.RoleRef().WithAPIGroup(rbacv1.GroupName).WithKind("ClusterRole").WithName("cluster-admin")).
		WithSubjects(
			applyrbacv1.Subject().WithKind(rbacv1.ServiceAccountKind).WithNamespace(api.Namespace).WithName(account),
			applyrbacv1.Subject().WithKind(rbacv1.GroupKind).WithAPIGroup(rbacv1.GroupName).WithName(adminGroup),
		), forced())
	if err != nil {
		return nil, err
	}
	owner := applymetav1.OwnerReference().WithAPIVersion(rbacv1.SchemeGroupVersion.String()).WithKind("ClusterRoleBinding").WithName(account).WithUID(binding.UID)
	accounts := member.CoreV1().ServiceAccounts(api.Namespace)
	if _, err := accounts.Apply(ctx, applycorev1.ServiceAccount(account, api.Namespace).WithOwnerReferences(owner), forced()); err != nil {
		return nil, err
	}
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(10 * year / time.Second))}}
	if request, err = accounts.CreateToken(ctx, account, request, metav1.CreateOptions{}); err != nil {
		return nil, err
	}
	if time.Until(request.Status.ExpirationTimestamp.Time) > 5*year {
		return []byte(request.Status.Token), nil
	}
	return lastingToken(ctx, member, account)
}

// lastingToken is for the clusters that cut a requested token's life to a day or so.
func lastingToken(ctx context.Context, member kubernetes.Interface, account string) (token []byte, err error) {
	secret := applycorev1.Secret(account, api.Namespace).WithType(corev1.SecretTypeServiceAccountToken).
		WithAnnotations(map[string]string{corev1.ServiceAccountNameKey: account})
	err = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		filled, err := member.CoreV1().Secrets(api.Namespace).Apply(ctx, secret, forced())
		if err == nil {
			token = filled.Data[corev1.ServiceAccountTokenKey]
		}
		return len(token) > 0, err
	})
	if err != nil {
		return nil, fmt.Errorf("wait for its token controller to fill the Secret %s/%s: %w", api.Namespace, account, err)
	}
	return token, nil
}
