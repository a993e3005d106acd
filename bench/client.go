//go:build linux

package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	asJSON     = runtime.ContentTypeJSON
	asProtobuf = runtime.ContentTypeProtobuf
)

// A client shares the machine with the server, so timed calls send ready-made bodies and do not
// decode the answers. Each row checks its outcome afterwards, through typed.
type client struct {
	config *rest.Config
	http   *http.Client
	typed  kubernetes.Interface

	kubeconfig string // its file, if it has one
}

func connect(kubeconfig string) *client {
	c := newClient(must(clientcmd.BuildConfigFromFlags("", kubeconfig)))
	c.kubeconfig = kubeconfig
	return c
}

func newClient(config *rest.Config) *client {
	config.QPS, config.DisableCompression, config.ContentType = -1, true, asProtobuf
	return &client{config: config, http: must(rest.HTTPClientFor(config)), typed: kubernetes.NewForConfigOrDie(config)}
}

func (c *client) open(method, path, accept, contentType string, body []byte) (io.ReadCloser, error) {
	r, err := http.NewRequest(method, c.config.Host+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	r.Header = http.Header{"Accept": {accept}, "Content-Type": {contentType}, "User-Agent": {"bench"}}
	response, err := c.http.Do(r)
	if err != nil {
		return nil, err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		return nil, fmt.Errorf("%s %s: %s %.300q", method, path, response.Status, text)
	}
	return response.Body, nil
}

func (c *client) call(method, path, accept, contentType string, body []byte) error {
	answer, err := c.open(method, path, accept, contentType, body)
	if err != nil {
		return err
	}
	defer answer.Close()
	_, err = io.Copy(io.Discard, answer)
	return err
}

func (c *client) get(path, accept string) error { return c.call(http.MethodGet, path, accept, "", nil) }

func (c *client) post(path, media string, body []byte) error {
	return c.call(http.MethodPost, path, media, media, body)
}

func encode(media string, obj runtime.Object) []byte {
	if media == asJSON {
		return must(json.Marshal(obj))
	}
	info, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), media)
	return must(runtime.Encode(info.Serializer, obj))
}

// repeat has some clients make n calls between them, and returns n.
func repeat(n, clients int, call func(i int) error) int {
	var next atomic.Int64
	var running errgroup.Group
	for range clients {
		running.Go(func() error {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				if err := call(i); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return must(n, running.Wait())
}

func await(attempt func() error) {
	deadline := time.Now().Add(3 * time.Minute)
	for err := attempt(); err != nil; err = attempt() {
		if time.Now().After(deadline) {
			panic(err)
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func expect(what string, got, want int) {
	if got != want {
		panic(fmt.Sprintf("%s: got %d, want %d", what, got, want))
	}
}
