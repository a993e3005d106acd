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

// Guard passes on only the requests that are authenticated and authorized. Each step wraps the next.
func (a *Auth) Guard(next http.Handler) http.Handler {
	return a.authenticate(a.record(a.impersonate(a.limit(a.authorize(next)))))
}

func (a *Auth) authenticate(next http.Handler) http.Handler {
	refuse := a.record(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Connection", "close") // a stranger may not keep a connection to flood
		wire.Fail(w, r, apierrors.NewUnauthorized("Unauthorized"))
	}))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if a.auditor != nil {
			r = r.WithContext(audit.WithAuditContext(r.Context())) // authenticators annotate too
		}
		who, err := a.authenticator.Authenticate(r)
		if err != nil {
			a.log.Debug("a request is not authenticated", "client", r.RemoteAddr, "error", err)
			refuse.ServeHTTP(w, r)
			return
		}
		next.ServeHTTP(w, r.WithContext(request.WithUser(r.Context(), who)))
	})
}

// record comes before impersonation, so that an event names who really sent the request.
func (a *Auth) record(next http.Handler) http.Handler {
	if a.auditor == nil {
		return next
	}
	return failing(func(w http.ResponseWriter, r *http.Request) error {
		info, _ := request.RequestInfoFrom(r.Context())
		return a.auditor.Serve(w, r, info.Verb == "watch" || isStream(info), next)
	})
}

// limit comes before authorization, so that a flood of forbidden requests waits its turn too.
func (a *Auth) limit(next http.Handler) http.Handler {
	if a.limiter == nil {
		return next
	}
	return failing(func(w http.ResponseWriter, r *http.Request) error {
		if info, _ := request.RequestInfoFrom(r.Context()); !isStream(info) {
			return a.limiter.Serve(w, r, next)
		}
		next.ServeHTTP(w, r)
		return nil
	})
}

// isStream reports whether the server only relays a request's bytes, for as long as the client likes.
func isStream(info *request.RequestInfo) bool {
	switch info.Subresource {
	case "attach", "exec", "log", "portforward", "proxy":
		return true
	}
	return false
}

// failing is a handler whose error is its answer.
type failing func(http.ResponseWriter, *http.Request) error

func (f failing) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := f(w, r); err != nil {
		wire.Fail(w, r, err)
	}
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
	return failing(func(w http.ResponseWriter, r *http.Request) error {
		err := a.refusal(r)
		if err == nil {
			next.ServeHTTP(w, r)
		}
		return err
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
