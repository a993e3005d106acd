package aggregation

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/transport"

	"proa.dev/proa/internal/apiserver/wire"
	"proa.dev/proa/internal/extensions/services"
	"proa.dev/proa/internal/kinds/apiregistration"
)

// A remote is the server behind one APIService, for as long as that has one spec.
type remote struct {
	*Aggregator
	service      *apiregistration.APIService
	groupVersion schema.GroupVersion
	transport    *http.Transport
	found        atomic.Pointer[finding]
}

func (a *Aggregator) newRemote(s *apiregistration.APIService) *remote {
	config := &tls.Config{
		ServerName: s.Spec.Service.Name + "." + s.Spec.Service.Namespace + ".svc", MinVersion: tls.VersionTLS12,
		InsecureSkipVerify: s.Spec.InsecureSkipTLSVerify,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return a.identity()
		},
	}
	if len(s.Spec.CABundle) > 0 {
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM(s.Spec.CABundle) // a malformed bundle trusts nobody
	}
	// HTTP/1.1 alone, which upgrades need.
	r := &remote{Aggregator: a, service: s, groupVersion: apiregistration.GroupVersion(s), transport: &http.Transport{
		DialContext: (&net.Dialer{Timeout: 10 * time.Second}).DialContext, TLSClientConfig: config, TLSHandshakeTimeout: 10 * time.Second,
		MaxIdleConnsPerHost: 32, IdleConnTimeout: 90 * time.Second, DisableCompression: true,
	}}
	r.found.Store(&finding{discovery: apidiscoveryv2.APIVersionDiscovery{Version: s.Spec.Version, Freshness: apidiscoveryv2.DiscoveryFreshnessStale}})
	return r
}

func (r *remote) endpoint() (*url.URL, error) {
	service := r.service.Spec.Service
	return services.Resolver{Store: r.registry.Store}.ResolveEndpoint(service.Namespace, service.Name, *service.Port)
}

// ServeHTTP passes on a request that has been authorized.
func (r *remote) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	target, err := r.endpoint()
	if found := r.found.Load(); err == nil && found.failure != nil {
		err = found.failure // at once, or one hung server would stall every client's discovery
	}
	if err != nil {
		r.unavailable(w, req, err)
		return
	}
	ctx, cancel := context.WithCancel(req.Context())
	defer cancel()
	if info, _ := request.RequestInfoFrom(ctx); info.Verb == "watch" || req.Header.Get("Upgrade") != "" {
		defer context.AfterFunc(r.stopping, cancel)()
	}
	caller, _ := request.UserFrom(ctx)
	proxy := httputil.ReverseProxy{
		Transport: r.transport, ErrorHandler: r.unavailable, ErrorLog: slog.NewLogLogger(r.log.Handler(), slog.LevelDebug),
		Rewrite: func(p *httputil.ProxyRequest) {
			p.SetURL(target)
			p.SetXForwarded()
			speakFor(p.Out, caller)
			p.Out.Header["Audit-Id"] = w.Header()["Audit-Id"] // so that both servers' logs have one ID for it
		},
		ModifyResponse: func(answer *http.Response) error {
			if answer.StatusCode/100 == 3 && answer.Header.Get("Location") != "" {
				return errors.New("it answered with a redirect, which could lead a client's credentials anywhere")
			}
			for name := range answer.Header {
				delete(w.Header(), name) // or the client would get both servers' values
			}
			return nil
		},
	}
	proxy.ServeHTTP(w, req.WithContext(ctx))
}

// unavailable leaves the cause to the log and the APIService, since it may tell of addresses.
func (r *remote) unavailable(w http.ResponseWriter, req *http.Request, cause error) {
	r.log.Debug("an aggregated API did not answer", "apiservice", r.service.Name, "error", cause)
	wire.Fail(w, req, apierrors.NewServiceUnavailable(fmt.Sprintf("%s is unavailable; kubectl describe apiservice %s says why", r.groupVersion, r.service.Name)))
}

// speakFor replaces a request's credentials, and whatever it says of its sender, by the user that
// this server vouches for.
func speakFor(req *http.Request, caller user.Info) {
	for name := range req.Header {
		if lower := strings.ToLower(name); lower == "authorization" || strings.HasPrefix(lower, "x-remote-") || strings.HasPrefix(lower, "impersonate-") {
			delete(req.Header, name)
		}
	}
	const protocols, bearer = "Sec-Websocket-Protocol", "base64url.bearer.authorization.k8s.io."
	if offered := strings.Join(req.Header[protocols], ","); strings.Contains(offered, bearer) {
		others := slices.DeleteFunc(strings.Split(offered, ","), func(p string) bool { return strings.Contains(p, bearer) })
		req.Header.Set(protocols, strings.Join(others, ","))
	}
	transport.SetAuthProxyHeaders(req, caller.GetName(), caller.GetUID(), caller.GetGroups(), caller.GetExtra())
}
