// Package objects keeps the ConfigMaps, Secrets and certificates that a node's pods refer to up to date.
//
// A node may read only the objects that its pods name, so it can't list a whole kind as a controller would. Each
// object gets a watch of its own instead, which all pods that use it share and which ends with the last of them.
package objects

import (
	"context"
	"errors"
	"sync"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
)

// Cache holds the watches of one node.
type Cache struct {
	ctx    context.Context // ends all watches
	client kubernetes.Interface

	mu      sync.Mutex // guards entries, each entry, and each Reader
	entries map[key]*entry
}

type key struct{ resource, namespace, selector string }

// NewCache returns an empty cache whose watches end with ctx.
func NewCache(ctx context.Context, client kubernetes.Interface) *Cache {
	return &Cache{ctx: ctx, client: client, entries: map[key]*entry{}}
}

// Reader is one pod's view of the cache. Reading an object subscribes to it. What it returns is shared: don't change it.
type Reader struct {
	cache     *Cache
	namespace string
	changed   func()
	keys      map[key]bool // nil once closed
}

// NewReader returns a reader that calls changed, which must not block, when an object that it has read changes.
func (c *Cache) NewReader(namespace string, changed func()) *Reader {
	return &Reader{cache: c, namespace: namespace, changed: changed, keys: map[key]bool{}}
}

// ConfigMap returns a ConfigMap of the pod's namespace.
func (r *Reader) ConfigMap(ctx context.Context, name string) (*corev1.ConfigMap, error) {
	return readOne[*corev1.ConfigMap](ctx, r, "configmap", name, r.cache.client.CoreV1().ConfigMaps(r.namespace))
}

// Secret returns a Secret of the pod's namespace.
func (r *Reader) Secret(ctx context.Context, name string) (*corev1.Secret, error) {
	return readOne[*corev1.Secret](ctx, r, "secret", name, r.cache.client.CoreV1().Secrets(r.namespace))
}

// TrustBundles returns all ClusterTrustBundles, by name.
func (r *Reader) TrustBundles(ctx context.Context) (map[string]*certificatesv1.ClusterTrustBundle, error) {
	return read[*certificatesv1.ClusterTrustBundle](ctx, r, key{resource: "clustertrustbundle"}, r.cache.client.CertificatesV1().ClusterTrustBundles())
}

// CertificateRequests returns the node's PodCertificateRequests in the pod's namespace, by name.
func (r *Reader) CertificateRequests(ctx context.Context, node string) (map[string]*certificatesv1.PodCertificateRequest, error) {
	k := key{"podcertificaterequest", r.namespace, fields.OneTermEqualSelector("spec.nodeName", node).String()}
	return read[*certificatesv1.PodCertificateRequest](ctx, r, k, r.cache.client.CertificatesV1().PodCertificateRequests(r.namespace))
}

// Close ends the reader's subscriptions.
func (r *Reader) Close() {
	r.cache.mu.Lock()
	defer r.cache.mu.Unlock()
	for k := range r.keys {
		e := r.cache.entries[k]
		if delete(e.readers, r); len(e.readers) == 0 {
			e.stop()
			delete(r.cache.entries, k)
		}
	}
	r.keys = nil
}

func readOne[T, L runtime.Object](ctx context.Context, r *Reader, resource, name string, from source[L]) (T, error) {
	all, err := read[T](ctx, r, key{resource, r.namespace, fields.OneTermEqualSelector("metadata.name", name).String()}, from)
	object, found := all[name]
	if err == nil && !found {
		err = apierrors.NewNotFound(corev1.Resource(resource), name)
	}
	return object, err
}

func read[T, L runtime.Object](ctx context.Context, r *Reader, k key, from source[L]) (map[string]T, error) {
	e, err := subscribe(r, k, from)
	if err != nil {
		return nil, err
	}
	select {
	case <-e.answered:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	r.cache.mu.Lock()
	defer r.cache.mu.Unlock()
	if e.items == nil {
		return nil, e.err
	}
	all := make(map[string]T, len(e.items))
	for name, item := range e.items {
		all[name] = item.(T)
	}
	return all, nil
}

func subscribe[L runtime.Object](r *Reader, k key, from source[L]) (*entry, error) {
	c := r.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	if r.keys == nil {
		return nil, errors.New("the pod has ended")
	}
	e := c.entries[k]
	if e == nil {
		ctx, stop := context.WithCancel(c.ctx)
		e = &entry{mu: &c.mu, stop: stop, answered: make(chan struct{}), readers: map[*Reader]bool{}}
		c.entries[k] = e
		go follow(ctx, e, k.selector, from)
	}
	e.readers[r], r.keys[k] = true, true
	return e, nil
}
