package hooks

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// The dispatchers ask for informers and a client. The types here answer from the store, with no copy
// and no goroutine. Each embeds its interface as nil, for the methods that are never called.

// An informer is always in sync, and sends no events.
type informer struct {
	cache.SharedIndexInformer
	indexer cache.Indexer
}

func (informer) HasSynced() bool             { return true }
func (i informer) GetIndexer() cache.Indexer { return i.indexer }

func (informer) AddEventHandler(cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	return registration{}, nil
}

type registration struct {
	cache.ResourceEventHandlerRegistration
}

func (registration) HasSynced() bool { return true }

// seed makes factory read objects like example from an indexer.
func seed(factory informers.SharedInformerFactory, example runtime.Object, indexer cache.Indexer) {
	factory.InformerFor(example, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer { return informer{indexer: indexer} })
}

// fixed is an indexer of objects that never change.
type fixed struct {
	cache.Indexer
	objects []any
}

func (f fixed) List() []any { return f.objects }

// namespaces is an indexer of the namespaces as they are now.
type namespaces struct {
	cache.Indexer
	store *store.Store
}

func (n namespaces) GetByKey(name string) (any, bool, error) {
	namespace := store.Get[*corev1.Namespace](n.store.Snapshot(), "", name)
	return namespace, namespace != nil, nil
}

// noClient is asked about a namespace that the lister lacks. The lister is never behind, so there is none.
type (
	noClient     struct{ kubernetes.Interface }
	noCore       struct{ typedcorev1.CoreV1Interface }
	noNamespaces struct{ typedcorev1.NamespaceInterface }
)

func (noClient) CoreV1() typedcorev1.CoreV1Interface      { return noCore{} }
func (noCore) Namespaces() typedcorev1.NamespaceInterface { return noNamespaces{} }

func (noNamespaces) Get(_ context.Context, name string, _ metav1.GetOptions) (*corev1.Namespace, error) {
	return nil, apierrors.NewNotFound(corev1.Resource("namespaces"), name)
}

// params reads a policy's parameters from a write's snapshot, in the version that the policy names.
type params struct {
	view      *store.Snapshot
	resource  *registry.Resource
	namespace string
}

func (params) Informer() cache.SharedIndexInformer { return informer{} }
func (p params) Lister() cache.GenericLister       { return p }

func (p params) ByNamespace(namespace string) cache.GenericNamespaceLister {
	p.namespace = namespace
	return p
}

func (p params) Get(name string) (runtime.Object, error) {
	item := p.view.Get(p.resource.Key(p.namespace, name))
	if item == nil {
		return nil, apierrors.NewNotFound(p.resource.GroupResource(), name)
	}
	return p.resource.Read(item)
}

func (p params) List(selector labels.Selector) (objects []runtime.Object, _ error) {
	for item := range p.view.Select(store.Query{Resource: p.resource.Storage(), Namespace: p.namespace}) {
		if !selector.Matches(item) {
			continue
		}
		obj, err := p.resource.Read(item)
		if err != nil {
			return nil, err
		}
		objects = append(objects, obj)
	}
	return objects, nil
}
