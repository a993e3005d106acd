package server

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/group"
	"k8s.io/apiserver/pkg/authentication/request/bearertoken"
	"k8s.io/apiserver/pkg/authentication/request/union"
	x509request "k8s.io/apiserver/pkg/authentication/request/x509"
	tokencache "k8s.io/apiserver/pkg/authentication/token/cache"
	"k8s.io/apiserver/pkg/authentication/user"
)

// rememberFor is how long the API server's yes is trusted, and so how long a revoked right lingers.
const rememberFor = 30 * time.Second

// guard lets a request through if the API server says that its sender may use that part of this Node.
type guard struct {
	*Server
	next          http.Handler
	authenticator authenticator.Request
	allowed       *cache.LRUExpireCache
}

func newGuard(s *Server, next http.Handler) *guard {
	g := &guard{Server: s, next: next, allowed: cache.NewLRUExpireCache(256)}
	ways := []authenticator.Request{bearertoken.New(tokencache.New(authenticator.TokenFunc(g.reviewToken), false, rememberFor, time.Second))}
	if s.ClientCA != nil { // without one, the check would trust every public authority
		options := x509request.DefaultVerifyOptions()
		options.Roots = s.ClientCA
		ways = append([]authenticator.Request{x509request.New(options, x509request.CommonNameUserConversion)}, ways...)
	}
	g.authenticator = group.NewAuthenticatedGroupAdder(union.New(ways...))
	return g
}

func (g *guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	sender, known, err := g.authenticator.AuthenticateRequest(r)
	if err != nil || !known {
		http.Error(w, "Unauthorized", http.StatusUnauthorized)
		return
	}
	verb, subresources := rightsFor(r)
	for _, subresource := range subresources {
		allowed, err := g.may(r.Context(), sender.User, verb, subresource)
		if err != nil {
			http.Error(w, "Authorization error: "+err.Error(), http.StatusInternalServerError)
			return
		}
		if allowed {
			r.Header.Del("Authorization") // streams are passed on to the runtime
			g.next.ServeHTTP(w, r)
			return
		}
	}
	http.Error(w, fmt.Sprintf("Forbidden (user=%s, verb=%s, resource=nodes, subresource(s)=%s)", sender.User.GetName(), verb, subresources), http.StatusForbidden)
}

// rightsFor returns the verb that a request needs on any one of the Node's subresources.
func rightsFor(r *http.Request) (verb string, subresources []string) {
	// Not cleaned: the router redirects a path with dots in it, but takes escaped ones for a name.
	first, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	verb = "get"
	// A WebSocket opens with GET, but the right to read must not be enough to run commands.
	if r.Method != http.MethodGet || first == "exec" || first == "attach" || first == "portForward" {
		verb = "create"
	}
	switch first {
	case "stats", "metrics":
		return verb, []string{first}
	case "runningpods":
		return verb, []string{"pods", "proxy"}
	case "logs":
		return verb, []string{"log"}
	case "pods", "healthz", "configz":
		return verb, []string{first, "proxy"}
	}
	return verb, []string{"proxy"}
}

func (g *guard) reviewToken(ctx context.Context, token string) (*authenticator.Response, bool, error) {
	review, err := g.Client.AuthenticationV1().TokenReviews().Create(ctx,
		&authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}, metav1.CreateOptions{})
	if err != nil || !review.Status.Authenticated {
		return nil, false, err
	}
	found := review.Status.User
	info := &user.DefaultInfo{Name: found.Username, UID: found.UID, Groups: found.Groups, Extra: map[string][]string{}}
	for key, values := range found.Extra {
		info.Extra[key] = values
	}
	return &authenticator.Response{User: info}, true, nil
}

func (g *guard) may(ctx context.Context, who user.Info, verb, subresource string) (bool, error) {
	key := fmt.Sprintf("%q %q %q %q %s %s", who.GetName(), who.GetUID(), who.GetGroups(), who.GetExtra(), verb, subresource)
	if _, remembered := g.allowed.Get(key); remembered {
		return true, nil
	}
	spec := authorizationv1.SubjectAccessReviewSpec{
		User: who.GetName(), UID: who.GetUID(), Groups: who.GetGroups(), Extra: map[string]authorizationv1.ExtraValue{},
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: verb, Version: "v1", Resource: "nodes", Subresource: subresource, Name: g.NodeName},
	}
	for key, values := range who.GetExtra() {
		spec.Extra[key] = values
	}
	review, err := g.Client.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{Spec: spec}, metav1.CreateOptions{})
	if err != nil || !review.Status.Allowed {
		return false, err
	}
	g.allowed.Add(key, true, rememberFor)
	return true, nil
}
