// Package gateway lets a hub's clients reach through it to the members. Whatever it sends a member, it sends
// in the caller's name: the hub's credential only vouches for that name, and lends none of its own rights.
package gateway

import (
	"context"
	"log/slog"
	"net/http"
	"strings"

	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"

	"proa.dev/proa/internal/apiserver"
	"proa.dev/proa/internal/apiserver/wire"
	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/store"
)

// A Gateway needs only the federation's store, so every server of a hub has one.
type Gateway struct {
	Store      *store.Store
	Authorizer authorizer.UnconditionalAuthorizer
	Stopping   context.Context // ends the streams that are being passed on
	Log        *slog.Logger
}

// proxyPath is the subresource that stands for a member's whole API, in RBAC and in the audit log.
func proxyPath(member string) string {
	return "/apis/" + api.GroupVersion.String() + "/clusters/" + member + "/proxy"
}

// Route turns each request under api.ClustersPath into one of the federation's own API.
func Route(federation http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name, rest, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, api.ClustersPath), "/")
		inner := *r
		inner.URL = new(*r.URL)
		if inner.URL.Path, inner.URL.RawPath = "/"+rest, ""; name != api.Self {
			inner.URL.Path = proxyPath(name) + inner.URL.Path
		}
		federation.ServeHTTP(w, &inner)
	})
}

// Intercept takes the authorized requests that a member must answer, and leaves the rest to next.
func (g *Gateway) Intercept(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var err error
		switch info, _ := request.RequestInfoFrom(r.Context()); {
		case info.APIGroup == api.Group && info.Resource == "clusters" && info.Subresource == "proxy":
			err = g.visit(w, r, info.Name)
		case info.APIGroup == "" && info.Resource == "pods" && (info.Subresource != "" || !isRead(info.Verb)):
			err = g.actOnPod(w, r, info)
		case info.APIGroup == "" && info.Resource == "secrets" && info.Namespace == "":
			next.ServeHTTP(w, g.withoutCredentials(r, info))
		default:
			next.ServeHTTP(w, r)
		}
		if err != nil {
			wire.Fail(w, r, err)
		}
	})
}

// Relays answer the reads that the federation's store can't.
func (g *Gateway) Relays() []apiserver.Relay { return []apiserver.Relay{g.pods(), g.replicaSets()} }

func isRead(verb string) bool { return verb == "get" || verb == "list" || verb == "watch" }

// may reports whether the caller could also make a request that differs from this one.
func (g *Gateway) may(r *http.Request, info *request.RequestInfo, verb, namespace string) bool {
	who, _ := request.UserFrom(r.Context())
	decision, _, _ := g.Authorizer.Authorize(r.Context(), authorizer.AttributesRecord{
		User: who, Verb: verb, ResourceRequest: true, Namespace: namespace, Resource: info.Resource, Subresource: info.Subresource, Name: info.Name,
	})
	return decision == authorizer.DecisionAllow
}

// withoutCredentials keeps the members' credentials out of a read of every namespace's Secrets, unless the
// caller could ask for them by name. Refusing it would break helm list -A.
func (g *Gateway) withoutCredentials(r *http.Request, info *request.RequestInfo) *http.Request {
	if g.may(r, info, info.Verb, api.Namespace) {
		return r
	}
	r = r.Clone(r.Context())
	query := r.URL.Query()
	// Ours comes first, where no backslash of the caller's can escape the comma.
	query.Set("fieldSelector", "metadata.namespace!="+api.Namespace+","+query.Get("fieldSelector"))
	r.URL.RawQuery = query.Encode()
	return r
}
