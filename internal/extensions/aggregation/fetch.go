package aggregation

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/kube-openapi/pkg/openapiconv"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

const (
	largestAnswer = 32 << 20
	askTimeout    = 20 * time.Second
)

var errNotServed = errors.New("404 Not Found")

// self is who the aggregator is to other servers, when it acts for no client.
func self() user.Info {
	return &user.DefaultInfo{Name: "system:kube-aggregator", Groups: []string{user.SystemPrivilegedGroup}}
}

// send makes a request that has no body. target is a host and a path.
func (r *remote) send(ctx context.Context, as user.Info, method, target string, timeout time.Duration) (body []byte, err error) {
	defer func() {
		// Without its local port, the same failure gives the same message, and so no write.
		if failed, ok := errors.AsType[*net.OpError](err); ok {
			err = failed.Err
		}
		if err != nil {
			err = fmt.Errorf("%s https://%s: %w", method, target, err)
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, "https://"+target, nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", "application/json")
	speakFor(req, as)
	answer, err := r.transport.RoundTrip(req) // which follows no redirect
	if err != nil {
		return nil, err
	}
	defer func() { _ = answer.Body.Close() }()
	switch body, err = io.ReadAll(http.MaxBytesReader(nil, answer.Body, largestAnswer)); {
	case answer.StatusCode == http.StatusNotFound:
		return nil, errNotServed
	case answer.StatusCode == http.StatusUnauthorized: // a connection may have outlasted its certificate
		r.transport.CloseIdleConnections()
		return nil, errors.New(answer.Status)
	case answer.StatusCode/100 != 2:
		return nil, errors.New(answer.Status)
	case err != nil:
		return nil, err
	}
	return body, nil
}

// ask is send to any endpoint. The answer is nil if there is no such thing.
func (r *remote) ask(ctx context.Context, as user.Info, method, path string) ([]byte, error) {
	target, err := r.endpoint()
	if err != nil {
		return nil, err
	}
	body, err := r.send(ctx, as, method, target.Host+path, askTimeout)
	if errors.Is(err, errNotServed) {
		return nil, nil
	}
	return body, err
}

// document returns one of the server's OpenAPI documents, or nil if it lacks that one.
func document[T any](r *remote, path string) (*T, error) {
	body, err := r.ask(r.stopping, self(), http.MethodGet, path)
	if body == nil {
		return nil, err
	}
	doc := new(T)
	return doc, json.Unmarshal(body, doc)
}

func (r *remote) openAPIV2() (*spec.Swagger, error) { return document[spec.Swagger](r, "/openapi/v2") }

func (r *remote) openAPIV3() (*spec3.OpenAPI, error) {
	if doc, err := document[spec3.OpenAPI](r, "/openapi/v3/apis/"+r.groupVersion.String()); doc != nil || err != nil {
		return doc, err
	}
	older, err := r.openAPIV2()
	if older == nil || err != nil {
		return nil, err
	}
	return openapiconv.ConvertV2ToV3(older), nil
}
