package apiserver

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"

	"proa.dev/proa/internal/apiserver/wire"
	"proa.dev/proa/internal/registry"
)

// A call is one authorized request for a resource.
type call struct {
	registry.Request
	server *Server
	w      http.ResponseWriter
	r      *http.Request
	query  url.Values
	format wire.Format
	warned int // bytes
}

func (s *Server) serveResource(w http.ResponseWriter, r *http.Request, info *request.RequestInfo, e *registry.Endpoint) (err error) {
	c := &call{server: s, w: w, r: r, Request: registry.Request{Endpoint: e, Name: info.Name}}
	c.User, _ = request.UserFrom(r.Context())
	c.OnWarning = c.warn
	if r.URL.RawQuery != "" {
		c.query = r.URL.Query()
	}
	if err := c.locate(info); err != nil {
		return err
	}
	if warning := e.Resource.Warning(); warning != "" {
		c.warn(warning)
	}
	if e.Stream {
		return c.connect(info)
	}
	// What can't be read back, such as a review or an eviction, has no columns.
	if c.format, err = wire.Negotiate(r, wire.Offer{Protobuf: e.HasProtobuf(), Metadata: true, Table: e.Allows("get")}); err != nil {
		return err
	}
	if relay := c.relayFor(info.Verb); relay != nil {
		return c.relay(relay, info.Verb)
	}
	switch info.Verb {
	case "get":
		return c.get()
	case "list":
		return c.list()
	case "watch":
		return c.watch()
	}
	ctx, cancel := context.WithTimeout(r.Context(), c.writeTimeout())
	defer cancel()
	return c.write(ctx, info.Verb)
}

// locate checks that the path fits the endpoint's scope, and that the verb fits the path.
func (c *call) locate(info *request.RequestInfo) error {
	named := len(info.Parts) >= 2 // Name may also have come from a field selector
	if c.Resource.Namespaced {
		c.Namespace = info.Namespace
	}
	switch {
	case len(info.Parts) > 3 && c.Subresource != "proxy", named && c.Name == "":
		return wire.NotFound()
	case c.Resource.Namespaced && c.Namespace == "" && named:
		return wire.NotFound()
	case !c.Resource.Namespaced && info.Namespace != "" && (c.Resource.Plural != "namespaces" || c.Resource.Group != "" || info.Namespace != c.Name):
		return wire.NotFound()
	case c.Subresource == "proxy" && info.Verb != "watch" && info.Verb != "proxy":
		return nil // any method passes through
	case !c.Allows(info.Verb):
		return wire.MethodNotAllowed()
	case c.Resource.Namespaced && c.Namespace == "" && info.Verb != "list" && info.Verb != "watch":
		return wire.MethodNotAllowed()
	case info.Verb == "create" && named && c.Subresource == "", (info.Verb == "update" || info.Verb == "patch") && !named:
		return wire.MethodNotAllowed()
	}
	return nil
}

// checkTimeout refuses a timeout that is no duration. What is proxied may mean something else by the word.
func checkTimeout(r *http.Request, info *request.RequestInfo) error {
	if !strings.Contains(r.URL.RawQuery, "timeout=") || info.Subresource == "proxy" || info.Verb == "watch" {
		return nil
	}
	if text := r.URL.Query().Get("timeout"); text != "" {
		if _, err := time.ParseDuration(text); err != nil {
			return apierrors.NewBadRequest("invalid timeout specified in the request URL - " + err.Error())
		}
	}
	return nil
}

func (c *call) writeTimeout() time.Duration {
	const longest = time.Minute
	if asked, err := time.ParseDuration(c.query.Get("timeout")); err == nil && asked > 0 {
		return min(asked, longest)
	}
	return longest
}

// warn adds a Warning header, within limits that keep the headers acceptable to clients.
func (c *call) warn(message string) {
	const longest, most = 1 << 10, 8 << 10
	if len(message) > longest {
		message = string([]rune(message[:longest]))
	}
	header, err := utilnet.NewWarningHeader(299, "-", message)
	if err == nil && c.warned < most && !slices.Contains(c.w.Header()["Warning"], header) {
		c.warned += len(header)
		c.w.Header().Add("Warning", header)
	}
}

// mayCreate asks whether the user has the verb create here, as well as the request's own.
func (c *call) mayCreate(ctx context.Context) error {
	decision, reason, _ := c.server.Authorizer.Authorize(ctx, authorizer.AttributesRecord{
		User: c.User, Verb: "create", ResourceRequest: true, Namespace: c.Namespace, Name: c.Name,
		APIGroup: c.Resource.Group, APIVersion: c.Resource.Version, Resource: c.Resource.Plural, Subresource: c.Subresource,
	})
	if decision == authorizer.DecisionAllow {
		return nil
	}
	err := fmt.Errorf("user %q cannot create it", c.User.GetName())
	if reason != "" {
		err = fmt.Errorf("%w: %s", err, reason)
	}
	return apierrors.NewForbidden(c.Resource.GroupResource(), c.Name, err)
}

// untilShutdown returns the context of a request that has no end of its own.
func (c *call) untilShutdown() (context.Context, func()) {
	ctx, cancel := context.WithCancel(c.r.Context())
	stop := context.AfterFunc(c.server.stopping, cancel)
	return ctx, func() { stop(); cancel() }
}

func (c *call) connect(info *request.RequestInfo) error {
	if c.server.Streams == nil {
		return wire.NotFound()
	}
	ctx, done := c.untilShutdown()
	defer done()
	// A WebSocket opens with GET, and the right to read must not be enough to run a command.
	if info.Verb != "create" && c.Subresource != "log" && c.Subresource != "proxy" {
		if err := c.mayCreate(ctx); err != nil {
			return err
		}
	}
	return c.server.Streams.Serve(c.w, c.r.WithContext(ctx), &c.Request, info.Parts[3:])
}
