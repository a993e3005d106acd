package auth

import (
	"errors"
	"net/http"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/filters/impersonation"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"

	"proa.dev/proa/internal/apiserver/wire"
	"proa.dev/proa/internal/auth/authn"
)

// Guard passes on only the requests that are authenticated and authorized.
func (a *Auth) Guard(next http.Handler) http.Handler {
	return a.authenticate(a.impersonate(a.authorize(next)))
}

func (a *Auth) authenticate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		who, err := a.authenticator.Authenticate(r)
		if err == nil {
			next.ServeHTTP(w, r.WithContext(request.WithUser(r.Context(), who)))
			return
		}
		a.log.Debug("a request is not authenticated", "client", r.RemoteAddr, "error", err)
		w.Header().Set("Connection", "close") // a stranger may not keep a connection to flood
		wire.Fail(w, r, apierrors.NewUnauthorized("Unauthorized"))
	})
}

// impersonate lets a user who is allowed to act as another. Few requests ask to, and the rest skip it.
func (a *Auth) impersonate(next http.Handler) http.Handler {
	impersonating := sync.OnceValue(func() http.Handler {
		scheme := runtime.NewScheme()
		scheme.AddUnversionedTypes(metav1.Unversioned, &metav1.Status{})
		return impersonation.WithConstrainedImpersonation(next, a.chain, serializer.NewCodecFactory(scheme))
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name := range r.Header {
			if strings.HasPrefix(name, "Impersonate-") {
				impersonating().ServeHTTP(w, r)
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}

func (a *Auth) authorize(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := a.refusal(r); err != nil {
			wire.Fail(w, r, err)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// refusal returns why a request may not go on, or nil.
func (a *Auth) refusal(r *http.Request) error {
	if authn.IsOpen(r.URL.Path) && (r.Method == http.MethodGet || r.Method == http.MethodHead) {
		return nil // these must answer before the first role is written, and while a webhook is down
	}
	ctx := r.Context()
	asked, err := filters.GetAuthorizerAttributes(ctx)
	if err != nil {
		return err
	}
	const decisionKey, reasonKey = "authorization.k8s.io/decision", "authorization.k8s.io/reason"
	switch decision, reason, err := a.chain.Authorize(ctx, asked); {
	case decision == authorizer.DecisionAllow:
		audit.AddAuditAnnotations(ctx, decisionKey, "allow", reasonKey, reason)
		return nil
	case err != nil:
		audit.AddAuditAnnotation(ctx, reasonKey, "internal error")
		a.log.Warn("an authorizer failed", "path", r.URL.Path, "error", err)
		return errors.New("an authorizer failed; the server's log has the details")
	default:
		audit.AddAuditAnnotations(ctx, decisionKey, "forbid", reasonKey, reason)
		return responsewriters.ForbiddenStatusError(asked, reason)
	}
}
