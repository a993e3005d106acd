package objects

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// The first retry is quick because the first refusal is usually a race: the server's authorizer hears of a new pod
// at the same time as the node does. A Reflector would wait a second.
const (
	firstRetry = 20 * time.Millisecond
	lastRetry  = 10 * time.Second
)

// source is a typed client whose lists are of type L.
type source[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// entry is the result of one watch. It keeps its last answer while the server is away.
type entry struct {
	mu       *sync.Mutex
	stop     context.CancelFunc
	answered chan struct{} // closed after the first list, whether or not it failed
	readers  map[*Reader]bool
	items    map[string]runtime.Object // nil until a list succeeds
	err      error                     // of the last list
}

func follow[L runtime.Object](ctx context.Context, e *entry, selector string, from source[L]) {
	for retry := firstRetry; ; retry = min(2*retry, lastRetry) {
		began := time.Now()
		list, err := from.List(ctx, metav1.ListOptions{FieldSelector: selector})
		if version, ok := e.replace(list, err); ok {
			if w, err := from.Watch(ctx, metav1.ListOptions{FieldSelector: selector, ResourceVersion: version}); err == nil {
				e.apply(ctx, w)
			}
		}
		if time.Since(began) > lastRetry {
			retry = firstRetry
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(retry):
		}
	}
}

// replace takes in the outcome of a list, and returns the version to watch from.
func (e *entry) replace(list runtime.Object, err error) (version string, ok bool) {
	items := map[string]runtime.Object{}
	if err == nil {
		version = list.(metav1.ListInterface).GetResourceVersion()
		err = meta.EachListItem(list, func(item runtime.Object) error {
			items[item.(metav1.Object).GetName()] = item
			return nil
		})
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.err = err; err == nil {
		e.items = items
	}
	select {
	case <-e.answered:
		if err == nil {
			e.notify()
		}
	default:
		close(e.answered)
	}
	return version, err == nil
}

func (e *entry) apply(ctx context.Context, w watch.Interface) {
	defer w.Stop()
	defer context.AfterFunc(ctx, w.Stop)()
	for event := range w.ResultChan() {
		object, ok := event.Object.(metav1.Object)
		if !ok {
			return // an error, after which only a new list can be trusted
		}
		e.mu.Lock()
		if event.Type == watch.Deleted {
			delete(e.items, object.GetName())
		} else {
			e.items[object.GetName()] = event.Object
		}
		e.notify()
		e.mu.Unlock()
	}
}

func (e *entry) notify() {
	for r := range e.readers {
		r.changed()
	}
}
