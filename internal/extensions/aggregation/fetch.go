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
	largestDocument = 32 << 20
	documentTimeout = 20 * time.Second
)

var errNotServed = errors.New("404 Not Found")

// fetch gets a path in the aggregator's own name.
func (r *remote) fetch(ctx context.Context, address, path string, timeout time.Duration) (body []byte, err error) {
	defer func() {
		// Without its local port, the same failure gives the same message, and so no write.
		if failed, ok := errors.AsType[*net.OpError](err); ok {
			err = failed.Err
		}
		if err != nil {
			err = fmt.Errorf("get https://%s%s: %w", address, path, err)
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address+path, nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", "application/json")
	speakFor(req, &user.DefaultInfo{Name: "system:kube-aggregator", Groups: []string{user.SystemPrivilegedGroup}})
	answer, err := r.transport.RoundTrip(req) // which follows no redirect
	if err != nil {
		return nil, err
	}
	defer func() { _ = answer.Body.Close() }()
	switch body, err = io.ReadAll(http.MaxBytesReader(nil, answer.Body, largestDocument)); {
	case answer.StatusCode == http.StatusNotFound:
		return nil, errNotServed
	case answer.StatusCode/100 != 2:
		return nil, errors.New(answer.Status)
	}
	return body, err
}

// document returns one of the server's OpenAPI documents, or nil if it has no such thing.
func document[T any](r *remote, path string) (*T, error) {
	target, err := r.endpoint()
	if err != nil {
		return nil, err
	}
	body, err := r.fetch(r.stopping, target.Host, path, documentTimeout)
	if errors.Is(err, errNotServed) {
		return nil, nil
	} else if err != nil {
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
