//go:build linux

package agent

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	informers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/node/agent/lifecycle"
	"proa.dev/proa/internal/node/wake"
)

// followSources gives each of the node's pods a worker: first those in files, which need no server, and then, once
// the node is registered, those in the API.
func (a *agent) followSources(ctx context.Context) {
	static := a.followStaticPods(ctx)
	if !a.insist(ctx, "register the node", func() error { return a.register(ctx) }) {
		return
	}
	a.running.Go(func() { a.keepNode(ctx) })
	a.running.Go(func() {
		if err := a.followPlugins(ctx); err != nil {
			a.Log.Warn("no plugin can register with this node; give it another --root-dir", "error", err)
		}
	})
	pods := informers.NewFilteredPodInformer(a.Client, metav1.NamespaceAll, 0, nil, func(o *metav1.ListOptions) {
		o.FieldSelector = fields.OneTermEqualSelector("spec.nodeName", a.Name).String()
	})
	_ = pods.SetTransform(dropManagedFields) // fails only once the informer runs
	a.running.Go(func() { pods.RunWithContext(a.logging(ctx)) })
	a.running.Go(func() { a.services.RunWithContext(a.logging(ctx)) })
	if !cache.WaitFor(ctx, "", pods.HasSyncedChecker(), a.services.HasSyncedChecker()) {
		return
	}
	// Pods that run already keep their room, whatever else has been bound to the node meanwhile.
	for _, object := range pods.GetStore().List() {
		if pod := object.(*corev1.Pod); a.hasRemains(pod.UID) && !lifecycle.Terminal(pod.Status.Phase) {
			a.ledger.Adopt(asGranted(pod))
		}
	}
	handler, err := pods.AddEventHandler(a.podHandler(ctx))
	if err == nil && cache.WaitFor(ctx, "", handler.HasSyncedChecker()) && static {
		a.removeOrphans(ctx)
	}
}

func (a *agent) podHandler(ctx context.Context) cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{
		AddFunc: func(object any) { a.podChanged(ctx, object.(*corev1.Pod)) },
		UpdateFunc: func(before, after any) {
			old, pod := before.(*corev1.Pod), after.(*corev1.Pod)
			if old.UID != pod.UID { // replaced while the watch was down
				a.podRemoved(old)
			}
			a.podChanged(ctx, pod)
		},
		DeleteFunc: func(object any) {
			if last, ok := object.(cache.DeletedFinalStateUnknown); ok {
				object = last.Obj
			}
			if pod, ok := object.(*corev1.Pod); ok {
				a.podRemoved(pod)
			}
		},
	}
}

func (a *agent) podChanged(ctx context.Context, pod *corev1.Pod) {
	switch w := a.worker(ownerUID(pod)); {
	case w != nil:
		w.post(func() { w.see(pod) })
	case isMirror(pod): // of a manifest that is gone
		a.running.Go(func() { a.insist(ctx, "delete a mirror pod", func() error { return a.deleteNow(ctx, pod) }) })
	default:
		a.startWorker(ctx, pod, false)
	}
}

func (a *agent) podRemoved(pod *corev1.Pod) {
	if w := a.worker(ownerUID(pod)); w != nil {
		w.post(func() { w.lose(pod) })
	}
}

func (a *agent) startWorker(ctx context.Context, pod *corev1.Pod, static bool) *worker {
	w := a.newWorker(ctx, pod, static)
	a.mu.Lock()
	left := a.remains[pod.UID]
	delete(a.remains, pod.UID)
	a.workers[pod.UID] = w
	a.mu.Unlock()
	a.running.Go(func() {
		defer close(w.done)
		w.run(left)
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.workers, pod.UID)
	})
	a.podsStarted.Send()
	return w
}

func (a *agent) worker(uid types.UID) *worker {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.workers[uid]
}

// allWorkers returns the workers, newest first.
func (a *agent) allWorkers() []*worker {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.SortedFunc(maps.Values(a.workers), func(x, y *worker) int { return y.born.Compare(x.born) })
}

func dropManagedFields(object any) (any, error) {
	if o, ok := object.(metav1.Object); ok {
		o.SetManagedFields(nil)
	}
	return object, nil
}

// newServiceInformer watches the Services that become environment variables, and keeps only what those need.
func (a *agent) newServiceInformer() cache.SharedIndexInformer {
	informer := informers.NewServiceInformer(a.Client, metav1.NamespaceAll, 0, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
	_ = informer.SetTransform(func(object any) (any, error) { // fails only once the informer runs
		if s, ok := object.(*corev1.Service); ok {
			s.ObjectMeta = metav1.ObjectMeta{Name: s.Name, Namespace: s.Namespace, ResourceVersion: s.ResourceVersion}
			s.Spec, s.Status = corev1.ServiceSpec{ClusterIP: s.Spec.ClusterIP, Ports: s.Spec.Ports}, corev1.ServiceStatus{}
		}
		return object, nil
	})
	return informer
}

// linkedServices returns the Services that a pod finds in its environment. The API server's is always among them.
func (a *agent) linkedServices(pod *corev1.Pod) []*corev1.Service {
	var services []*corev1.Service
	if ptr.Deref(pod.Spec.EnableServiceLinks, true) {
		own, _ := a.services.GetIndexer().ByIndex(cache.NamespaceIndex, pod.Namespace) // the index exists
		for _, object := range own {
			services = append(services, object.(*corev1.Service))
		}
		slices.SortFunc(services, func(x, y *corev1.Service) int { return strings.Compare(x.Name, y.Name) })
	}
	if object, found, _ := a.services.GetStore().GetByKey("default/kubernetes"); found {
		services = slices.Insert(services, 0, object.(*corev1.Service))
	}
	return services
}

// inbox queues functions for the one goroutine that owns some state. Posting never blocks.
type inbox struct {
	mu      sync.Mutex
	queue   []func()
	arrived wake.Signal
}

func (in *inbox) post(f func()) {
	in.mu.Lock()
	in.queue = append(in.queue, f)
	in.mu.Unlock()
	in.arrived.Send()
}

func (in *inbox) drain() {
	in.mu.Lock()
	queue := in.queue
	in.queue = nil
	in.mu.Unlock()
	for _, f := range queue {
		f()
	}
}
