// Package watch gives a node's network services one shared view of the API.
//
// The view outlasts the server: while that is away, it stays as it was last seen.
package watch

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// ByService indexes EndpointSlices by their Service's key.
const ByService = "service"

// Cluster offers the kinds that the network depends on. A kind is watched from when it is first asked for.
type Cluster struct {
	Services     func() Kind[*corev1.Service]
	Slices       func() Kind[*discoveryv1.EndpointSlice]
	Nodes        func() Kind[*corev1.Node]
	ServiceCIDRs func() Kind[*networkingv1.ServiceCIDR]
	Policies     func() Kind[*networkingv1.NetworkPolicy]
	Namespaces   func() Kind[*corev1.Namespace]
	Pods         func() Kind[*corev1.Pod]
}

// New returns a view whose watches end with ctx.
func New(ctx context.Context, client kubernetes.Interface) *Cluster {
	f := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithTransform(trim))
	core, networking := f.Core().V1(), f.Networking().V1()
	c := &Cluster{
		Services:     lazily[*corev1.Service](ctx, core.Services().Informer),
		Nodes:        lazily[*corev1.Node](ctx, core.Nodes().Informer),
		ServiceCIDRs: lazily[*networkingv1.ServiceCIDR](ctx, networking.ServiceCIDRs().Informer),
		Policies:     lazily[*networkingv1.NetworkPolicy](ctx, networking.NetworkPolicies().Informer),
		Namespaces:   lazily[*corev1.Namespace](ctx, core.Namespaces().Informer),
		Pods:         lazily[*corev1.Pod](ctx, core.Pods().Informer),
	}
	c.Slices = sync.OnceValue(func() Kind[*discoveryv1.EndpointSlice] {
		slices := lazily[*discoveryv1.EndpointSlice](ctx, f.Discovery().V1().EndpointSlices().Informer)()
		slices.Index(ByService, func(s *discoveryv1.EndpointSlice) []string { return []string{ServiceOf(s)} })
		return slices
	})
	return c
}

// Key returns "namespace/name", or the bare name of an object that has no namespace.
func Key(o metav1.Object) string { return cache.MetaObjectToName(o).String() }

// ServiceOf returns the key of the Service that s belongs to.
func ServiceOf(s *discoveryv1.EndpointSlice) string {
	return s.Namespace + "/" + s.Labels[discoveryv1.LabelServiceName]
}

// Kind is the objects of one kind. They are shared, so nobody may change them.
type Kind[T cache.Object] struct{ informer cache.SharedIndexInformer }

func lazily[T cache.Object](ctx context.Context, newInformer func() cache.SharedIndexInformer) func() Kind[T] {
	return sync.OnceValue(func() Kind[T] {
		informer := newInformer()
		go informer.RunWithContext(ctx)
		return Kind[T]{informer}
	})
}

// Loaded is done once the objects have first been fetched.
func (k Kind[T]) Loaded() cache.DoneChecker { return k.informer.HasSyncedChecker() }

// Get returns nil if no object has this key.
func (k Kind[T]) Get(key string) T {
	o, _, _ := k.informer.GetStore().GetByKey(key) // a store in memory does not fail
	typed, _ := o.(T)
	return typed
}

// List returns every object, in no order.
func (k Kind[T]) List() []T { return typed[T](k.informer.GetStore().List()) }

// Find returns the objects that an index files under value. Every kind has [cache.NamespaceIndex].
func (k Kind[T]) Find(index, value string) []T {
	found, _ := k.informer.GetIndexer().ByIndex(index, value) // the index is missing only if the watch had ended
	return typed[T](found)
}

// Index files each object under the values that it yields.
func (k Kind[T]) Index(name string, values func(T) []string) {
	// This fails only if the index exists already or the watch has ended.
	_ = k.informer.AddIndexers(cache.Indexers{name: func(o any) ([]string, error) { return values(o.(T)), nil }})
}

// OnChange calls changed for each object that exists, and then for each change.
// Before is nil for a new object and after for a deleted one. The result is
// done once the first round is over.
func (k Kind[T]) OnChange(changed func(before, after T)) cache.DoneChecker {
	var none T
	handler, err := k.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(o any) { changed(none, o.(T)) },
		UpdateFunc: func(before, after any) { changed(before.(T), after.(T)) },
		DeleteFunc: func(o any) {
			if missed, ok := o.(cache.DeletedFinalStateUnknown); ok {
				o = missed.Obj
			}
			if before, ok := o.(T); ok {
				changed(before, none)
			}
		},
	})
	if err != nil { // the watch has ended
		return k.Loaded()
	}
	return handler.HasSyncedChecker()
}

func typed[T any](objects []any) []T {
	out := make([]T, len(objects))
	for i, o := range objects {
		out[i] = o.(T)
	}
	return out
}
