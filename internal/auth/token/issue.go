package token

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/go-jose/go-jose/v4/jwt"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	credential "k8s.io/apiserver/pkg/authentication/token/jwt"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

const (
	// mountedSeconds is the odd life by which the token that admission mounts in each pod is known.
	mountedSeconds = 3607
	extendedLife   = 365 * 24 * time.Hour
)

// Issue fills in the status of a valid request for an account's token.
func (i *Issuer) Issue(ctx context.Context, w *registry.Write, account *corev1.ServiceAccount, request *authenticationv1.TokenRequest) error {
	spec := &request.Spec
	if len(spec.Attestations) > 0 {
		return apierrors.NewBadRequest("spec.attestations is an alpha field, which this server does not support")
	}
	bound, err := bind(w.View, account, spec.BoundObjectRef)
	if err != nil {
		return err
	}
	if len(spec.Audiences) == 0 {
		spec.Audiences = slices.Clone(i.config.Audiences)
	}
	asked := time.Duration(ptr.Deref(spec.ExpirationSeconds, 3600)) * time.Second
	life := i.limit(asked)
	if life < asked {
		w.Warn(fmt.Sprintf("requested expiration of %.0f seconds shortened to %.0f seconds", asked.Seconds(), life.Seconds()))
	}
	now := time.Now().Truncate(time.Second)
	spec.ExpirationSeconds = new(int64(life.Seconds()))
	request.Status.ExpirationTimestamp = metav1.NewTime(now.Add(life)) // when the node will replace it
	if i.extends(spec, bound) {
		bound.WarnAfter, life = jwt.NewNumericDate(now.Add(life)), i.limit(extendedLife)
	}
	if w.DryRun {
		return nil
	}
	content := claims{Bound: bound, Claims: jwt.Claims{
		Issuer: i.config.Issuers[0], Subject: serviceaccount.MakeUsername(account.Namespace, account.Name), ID: string(uuid.NewUUID()),
		IssuedAt: jwt.NewNumericDate(now), NotBefore: jwt.NewNumericDate(now), Expiry: jwt.NewNumericDate(now.Add(life)),
	}}
	audit.AddAuditAnnotation(ctx, serviceaccount.IssuedCredentialIDAuditAnnotationKey, credential.CredentialIDForJTI(content.ID))
	// The library writes a single audience as a string, and programs that read these tokens expect a list.
	request.Status.Token, err = jwt.Signed(i.signer).Claims(content).Claims(map[string]any{"aud": spec.Audiences}).Serialize()
	return err
}

func (i *Issuer) limit(life time.Duration) time.Duration {
	if i.config.MaxExpiration > 0 {
		return min(life, i.config.MaxExpiration)
	}
	return life
}

// extends is never true of a token that another server would accept: only this one sees that the pod is gone.
func (i *Issuer) extends(spec *authenticationv1.TokenRequestSpec, bound *binding) bool {
	return i.config.ExtendExpiration && bound.Pod != nil && *spec.ExpirationSeconds == mountedSeconds &&
		!slices.ContainsFunc(spec.Audiences, func(audience string) bool { return !slices.Contains(i.config.Audiences, audience) })
}

// bind finds the object that a request wants its token to die with.
func bind(view store.Reader, account *corev1.ServiceAccount, ref *authenticationv1.BoundObjectReference) (bound *binding, err error) {
	bound = &binding{Namespace: account.Namespace, Account: *referenceTo(account)}
	switch {
	case ref == nil:
	case ref.APIVersion != "v1" && ref.APIVersion != "" || ref.Kind != "Pod" && ref.Kind != "Secret" && ref.Kind != "Node":
		return nil, apierrors.NewBadRequest(fmt.Sprintf("cannot bind token to object of type %s %s: only to a v1 Pod, Secret or Node", ref.APIVersion, ref.Kind))
	case ref.Kind == "Secret":
		bound.Secret, err = resolve[*corev1.Secret](view, account.Namespace, ref)
	case ref.Kind == "Node":
		bound.Node, err = resolve[*corev1.Node](view, "", ref)
	default:
		if bound.Pod, err = resolve[*corev1.Pod](view, account.Namespace, ref); err != nil {
			return nil, err
		}
		pod := store.Get[*corev1.Pod](view, account.Namespace, ref.Name)
		if pod.Spec.ServiceAccountName != account.Name {
			return nil, apierrors.NewBadRequest(fmt.Sprintf("cannot bind token for serviceaccount %q to pod running with different serviceaccount name.", account.Name))
		}
		if node := store.Get[*corev1.Node](view, "", pod.Spec.NodeName); node != nil {
			bound.Node = referenceTo(node)
		} else if pod.Spec.NodeName != "" {
			bound.Node = &reference{Name: pod.Spec.NodeName}
		}
	}
	return bound, err
}

type object interface {
	store.Object
	comparable
}

func resolve[T object](view store.Reader, namespace string, ref *authenticationv1.BoundObjectReference) (*reference, error) {
	obj, resource := store.Get[T](view, namespace, ref.Name), corev1.Resource(store.ResourceOf[T](view.Schema()))
	switch {
	case obj == *new(T):
		return nil, apierrors.NewNotFound(resource, ref.Name)
	case ref.UID != "" && ref.UID != obj.GetUID():
		return nil, apierrors.NewConflict(resource, ref.Name, fmt.Errorf("the UID in the bound object reference (%s) is not the object's; it may have been deleted and made again", ref.UID))
	}
	return referenceTo(obj), nil
}

// ForSecret returns the token to keep in a Secret of type kubernetes.io/service-account-token. It lasts
// as long as that Secret holds it.
func (i *Issuer) ForSecret(account *corev1.ServiceAccount, secret *corev1.Secret) (string, error) {
	return jwt.Signed(i.signer).Claims(claims{
		Claims:    jwt.Claims{Issuer: legacyIssuer, Subject: serviceaccount.MakeUsername(account.Namespace, account.Name)},
		Namespace: account.Namespace, SecretName: secret.Name, AccountName: account.Name, AccountUID: account.UID,
	}).Serialize()
}
