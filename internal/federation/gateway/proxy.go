package gateway

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/rest"

	"proa.dev/proa/internal/apiserver/wire"
	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/federation/member"
	"proa.dev/proa/internal/store"
)

// isSystem reports whether a user or a group means something different in each cluster, as system:masters does.
func isSystem(name string) bool { return strings.HasPrefix(name, "system:") }

// as returns how to reach a member in a caller's name.
func (g *Gateway) as(who user.Info, name string) (*rest.Config, error) {
	view := g.Store.Snapshot()
	clusters := api.GroupVersion.WithResource("clusters").GroupResource()
	cluster := store.Get[*api.Cluster](view, "", name)
	switch {
	case cluster == nil:
		return nil, apierrors.NewNotFound(clusters, name)
	case who.GetName() == "" || isSystem(who.GetName()):
		return nil, apierrors.NewForbidden(clusters, name, fmt.Errorf("the user %q would be someone else there", who.GetName()))
	}
	if ready := meta.FindStatusCondition(cluster.Status.Conditions, api.Ready); ready != nil && ready.Status == metav1.ConditionFalse {
		return nil, unavailable(name, errors.New(ready.Message))
	}
	config, err := member.Config(view, cluster)
	if err != nil {
		return nil, unavailable(name, err)
	}
	config.Impersonate = rest.ImpersonationConfig{UserName: who.GetName(), Groups: slices.DeleteFunc(slices.Clone(who.GetGroups()), isSystem)}
	return config, nil
}

func unavailable(member string, cause error) error {
	return apierrors.NewServiceUnavailable(fmt.Sprintf("the member %s is not available: %v", member, cause))
}

// visit serves /clusters/<member>.
func (g *Gateway) visit(w http.ResponseWriter, r *http.Request, name string) error {
	// Another form of the path, such as one with a namespace, was authorized as something else.
	path, found := strings.CutPrefix(r.URL.Path, proxyPath(name))
	if !found {
		return wire.NotFound()
	}
	return g.pass(w, r, name, path)
}

// pass sends a request on to a path of a member, upgrades included.
func (g *Gateway) pass(w http.ResponseWriter, r *http.Request, name, path string) error {
	if slices.Contains(strings.Split(path, "/"), "..") { // a member's address may have a path, and neighbours
		return apierrors.NewBadRequest(`the path may not hold ".."`)
	}
	who, _ := request.UserFrom(r.Context())
	config, err := g.as(who, name)
	if err != nil {
		return err
	}
	if r.Header.Get("Upgrade") != "" {
		config.NextProtos = []string{"http/1.1"}
	}
	transport, transportErr := rest.TransportFor(config) // client-go keeps its connections
	target, addressErr := url.Parse(config.Host)
	if err := errors.Join(transportErr, addressErr); err != nil {
		return unavailable(name, err)
	}
	target.Path, target.RawPath, target.RawQuery = strings.TrimSuffix(target.Path, "/")+path, "", r.URL.RawQuery
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(g.Stopping, cancel)()
	proxy := &httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1, ErrorLog: slog.NewLogLogger(g.Log.Handler(), slog.LevelDebug),
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL, p.Out.Host = target, ""
			dropIdentity(p.Out.Header)
		},
		ModifyResponse: func(answer *http.Response) error { return readdress(answer, name) },
		ErrorHandler:   func(w http.ResponseWriter, r *http.Request, err error) { wire.Fail(w, r, unavailable(name, err)) },
	}
	proxy.ServeHTTP(w, r.WithContext(ctx))
	return nil
}

// dropIdentity removes the caller's credentials, which a member could use against the hub, and whatever a
// member would take as the hub's word on who is calling.
func dropIdentity(h http.Header) {
	maps.DeleteFunc(h, func(name string, _ []string) bool {
		return name == "Authorization" || name == "Cookie" || strings.HasPrefix(name, "Impersonate-") || strings.HasPrefix(name, "X-Remote-")
	})
	const protocols = "Sec-Websocket-Protocol"
	offered := strings.FieldsFunc(strings.Join(h[protocols], ","), func(r rune) bool { return r == ',' || r == ' ' })
	offered = slices.DeleteFunc(offered, func(p string) bool { return strings.HasPrefix(p, "base64url.bearer.authorization.k8s.io.") })
	if delete(h, protocols); len(offered) > 0 {
		h[protocols] = []string{strings.Join(offered, ", ")}
	}
}

// readdress makes a member's answer right for a client of the hub.
func readdress(answer *http.Response, member string) error {
	if answer.StatusCode == http.StatusUnauthorized { // the client would doubt its own login
		return errors.New("it refuses the hub's credential; join it again")
	}
	if location := answer.Header.Get("Location"); strings.HasPrefix(location, "/") {
		answer.Header.Set("Location", api.ClustersPath+member+location)
	}
	answer.Header.Del("Set-Cookie")
	return nil
}
