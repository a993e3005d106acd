package token

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-jose/go-jose/v4/jwt"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	credential "k8s.io/apiserver/pkg/authentication/token/jwt"
	"k8s.io/apiserver/pkg/authentication/user"

	"proa.dev/proa/internal/store"
)

// leeway allows for clocks that differ, and for a pod that is slow to stop.
const leeway = time.Minute

// verified is a token whose signature is good. That can't change, so it is all that is cached: whether
// the token is still alive is decided on each use.
type verified struct {
	claims
	user user.Info
}

// AuthenticateToken implements authenticator.Token. It has no opinion on the tokens of other issuers.
func (i *Issuer) AuthenticateToken(ctx context.Context, token string) (*authenticator.Response, bool, error) {
	v, err := i.verify(token)
	if v == nil {
		return nil, false, err
	}
	wanted, asked := authenticator.AudiencesFrom(ctx)
	if !asked {
		wanted = i.config.Audiences
	}
	audiences := wanted.Intersect(authenticator.Audiences(v.Audience))
	if len(audiences) == 0 {
		return nil, false, fmt.Errorf("token audiences %q is invalid for the target audiences %q", v.Audience, wanted)
	}
	now := time.Now()
	if err := v.checkTimes(ctx, now); err != nil {
		return nil, false, err
	}
	if v.checkObjects(i.store.Snapshot(), token, now) != nil {
		// Another server may have only just stored them.
		view, err := i.store.Latest(ctx)
		if err == nil {
			err = v.checkObjects(view, token, now)
		}
		if err != nil {
			return nil, false, err
		}
	}
	if v.Issuer == legacyIssuer {
		i.noteUse(ctx, &v.claims, now)
	}
	return &authenticator.Response{User: v.user, Audiences: audiences}, true, nil
}

func (i *Issuer) verify(token string) (*verified, error) {
	digest := sha256.Sum256([]byte(token))
	if cached, found := i.verified.Get(digest); found {
		return cached.(*verified), nil
	}
	parsed, isOurs := i.parse(token)
	if !isOurs {
		return nil, nil
	}
	for _, key := range i.keys.Keys {
		v := new(verified)
		if id := parsed.Headers[0].KeyID; id != "" && id != key.KeyID || parsed.Claims(key.Key, &v.claims) != nil {
			continue
		}
		if v.Issuer == legacyIssuer {
			v.Audience = i.config.Audiences
			v.Bound = &binding{Namespace: v.Namespace, Account: reference{v.AccountName, v.AccountUID}}
		} else if v.Bound == nil || v.Expiry == nil {
			return nil, errors.New("the service account token names no account, or has no expiry")
		}
		v.user = v.userInfo()
		i.verified.Add(digest, v)
		return v, nil
	}
	return nil, errors.New("the service account token is not signed by a key that this server trusts")
}

func (i *Issuer) parse(token string) (parsed *jwt.JSONWebToken, isOurs bool) {
	var unverified jwt.Claims
	parsed, err := jwt.ParseSigned(token, i.algorithms())
	if err != nil || parsed.UnsafeClaimsWithoutVerification(&unverified) != nil {
		return nil, false
	}
	return parsed, unverified.Issuer == legacyIssuer || slices.Contains(i.config.Issuers, unverified.Issuer)
}

func (c *claims) userInfo() user.Info {
	bound := c.Bound
	info := serviceaccount.ServiceAccountInfo{
		Namespace: bound.Namespace, Name: bound.Account.Name, UID: string(bound.Account.UID), CredentialID: credential.CredentialIDForJTI(c.ID),
	}
	if bound.Pod != nil {
		info.PodName, info.PodUID = bound.Pod.Name, string(bound.Pod.UID)
	}
	if bound.Node != nil {
		info.NodeName, info.NodeUID = bound.Node.Name, string(bound.Node.UID)
	}
	return info.UserInfo()
}

func (c *claims) checkTimes(ctx context.Context, now time.Time) error {
	switch {
	case c.Expiry != nil && now.Add(-leeway).After(c.Expiry.Time()):
		return errors.New("service account token has expired")
	case c.NotBefore != nil && now.Add(leeway).Before(c.NotBefore.Time()):
		return errors.New("service account token is not valid yet")
	case c.Bound.WarnAfter != nil && now.After(c.Bound.WarnAfter.Time()):
		audit.AddAuditAnnotation(ctx, "authentication.k8s.io/stale-token",
			fmt.Sprintf("subject: %s, seconds after warning threshold: %.0f", c.Subject, now.Sub(c.Bound.WarnAfter.Time()).Seconds()))
	case c.Issuer == legacyIssuer:
		audit.AddAuditAnnotation(ctx, "authentication.k8s.io/legacy-token", c.Subject)
	}
	return nil
}

func (c *claims) checkObjects(view store.Reader, token string, now time.Time) error {
	bound := c.Bound
	switch {
	case !lives[*corev1.ServiceAccount](view, bound.Namespace, &bound.Account, now):
	case c.Issuer == legacyIssuer && !holds(store.Get[*corev1.Secret](view, c.Namespace, c.SecretName), token):
	case !lives[*corev1.Secret](view, bound.Namespace, bound.Secret, now):
	case !lives[*corev1.Pod](view, bound.Namespace, bound.Pod, now):
	case bound.Pod == nil && !lives[*corev1.Node](view, "", bound.Node, now):
	default:
		return nil
	}
	return errors.New("service account token has been invalidated: its account, or the object that it is bound to, is gone")
}

// lives reports whether the very object that ref names is still there, if it names one.
func lives[T object](view store.Reader, namespace string, ref *reference, now time.Time) bool {
	if ref == nil {
		return true
	}
	obj := store.Get[T](view, namespace, ref.Name)
	if obj == *new(T) || obj.GetUID() != ref.UID {
		return false
	}
	deleted := obj.GetDeletionTimestamp() // a finalizer must not keep a token alive
	return deleted == nil || now.Before(deleted.Add(leeway))
}

func holds(secret *corev1.Secret, token string) bool {
	return secret != nil && secret.DeletionTimestamp == nil && secret.Labels[InvalidSinceLabel] == "" &&
		subtle.ConstantTimeCompare(secret.Data[corev1.ServiceAccountTokenKey], []byte(token)) == 1
}
