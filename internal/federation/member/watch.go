package member

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	json "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
)

// ErrNotListed says that a member has yet to say what it holds. A Change follows when it has.
var ErrNotListed = errors.New("the member's objects are not listed yet")

// A failed watch starts again after firstRetry, then at doubling intervals up to longestRetry.
const (
	firstRetry   = 50 * time.Millisecond
	longestRetry = 10 * time.Second
)

// A watch keeps a little of each object of one resource. Unlike an informer, it takes in the answers to the
// hub's own writes, so that the hub never acts on a state from before them, and it tells why it has none.
type watch[T comparable] struct {
	client   *client
	resource schema.GroupVersionResource
	selector string
	keep     func(*object) T
	changed  func(name types.NamespacedName, value *T) // with neither, anything may have

	mu       sync.RWMutex
	objects  table[T]
	answered table[T] // the answers to writes since a list began, which it may lack
	version  uint64   // every change up to this one is in objects
	err      error
}

// A table holds objects by namespace, then by name.
type table[T any] map[string]map[string]*entry[T]

type entry[T any] struct {
	value   T
	version uint64
}

func (t table[T]) set(namespace, name string, e *entry[T]) {
	if t[namespace] == nil {
		t[namespace] = map[string]*entry[T]{}
	}
	t[namespace][name] = e
}

func (w *watch[T]) run(ctx context.Context) {
	for delay := firstRetry; ; delay = min(2*delay, longestRetry) {
		began := time.Now()
		err := w.list(ctx)
		if err != nil {
			w.fail(err)
		}
		for err == nil && sleep(ctx, time.Until(began.Add(firstRetry))) {
			began = time.Now()
			if err = w.follow(ctx); time.Since(began) > longestRetry {
				delay = firstRetry
			}
		}
		if !sleep(ctx, delay) {
			return
		}
	}
}

// fail records why a list failed. What is known outlasts a lost connection: the probes judge those.
func (w *watch[T]) fail(err error) {
	refused := apierrors.IsNotFound(err) || apierrors.IsForbidden(err) || errors.Is(err, errAnotherCluster)
	w.mu.Lock()
	news := w.err == nil && refused || w.err != nil && w.err.Error() != err.Error()
	if w.answered = nil; news {
		w.err, w.objects = err, table[T]{}
	}
	w.mu.Unlock()
	if news {
		w.changed(types.NamespacedName{}, nil)
	}
}

func (w *watch[T]) request() *rest.Request {
	return w.client.request(http.MethodGet, Ref{Resource: w.resource}).Param("labelSelector", w.selector)
}

func (w *watch[T]) list(ctx context.Context) error {
	// Another cluster at the same address would list nothing, and be filled as if it had drifted.
	if err := w.client.identify(ctx); err != nil {
		return err
	}
	w.mu.Lock()
	w.answered = table[T]{}
	w.mu.Unlock()
	for objects, next := (table[T]{}), ""; ; {
		var page struct {
			Metadata struct{ ResourceVersion, Continue string }
			Items    []object
		}
		if err := fetch(ctx, w.request().Param("limit", "500").Param("continue", next).Timeout(time.Minute), &page); err != nil {
			return err
		}
		for _, o := range page.Items {
			objects.set(o.Metadata.Namespace, o.Metadata.Name, &entry[T]{w.keep(&o), o.version()})
		}
		if next = page.Metadata.Continue; next == "" {
			w.replace(objects, parseVersion(page.Metadata.ResourceVersion))
			w.changed(types.NamespacedName{}, nil)
			return nil
		}
	}
}

func (w *watch[T]) replace(objects table[T], version uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for namespace, entries := range w.answered {
		for name, e := range entries {
			if e.version > version {
				objects.set(namespace, name, e)
			}
		}
	}
	w.objects, w.answered, w.version, w.err = objects, nil, version, nil
}

// follow takes in changes. It returns nil if the member ends the watch in good order.
func (w *watch[T]) follow(ctx context.Context) error {
	from := strconv.FormatUint(w.version, 10) // only this goroutine writes it
	stream, err := w.request().Param("watch", "true").Param("allowWatchBookmarks", "true").Param("resourceVersion", from).Stream(ctx)
	if err != nil {
		return err
	}
	defer stream.Close()
	for events := jsontext.NewDecoder(stream, lenient); ; {
		var event struct {
			Type   apiwatch.EventType
			Object object
		}
		switch err := json.UnmarshalDecode(events, &event); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case event.Type == apiwatch.Error:
			return errors.New("the watch has expired")
		}
		if value := w.observe(event.Type, &event.Object); value != nil {
			w.changed(types.NamespacedName{Namespace: event.Object.Metadata.Namespace, Name: event.Object.Metadata.Name}, value)
		}
	}
}

// observe takes in an event, and returns the object's last value if the event is news.
func (w *watch[T]) observe(happened apiwatch.EventType, o *object) *T {
	e, namespace, name := &entry[T]{w.keep(o), o.version()}, o.Metadata.Namespace, o.Metadata.Name
	w.mu.Lock()
	defer w.mu.Unlock()
	w.version = e.version
	switch old := w.objects[namespace][name]; {
	case happened == apiwatch.Bookmark, old != nil && old.version > e.version:
		return nil
	case happened == apiwatch.Deleted:
		if delete(w.objects[namespace], name); len(w.objects[namespace]) == 0 {
			delete(w.objects, namespace)
		}
	case old != nil && old.value == e.value:
		old.version = e.version
		return nil
	default:
		w.objects.set(namespace, name, e)
	}
	return &e.value
}

// answer takes in the answer to a write, unless the watch is already past it. It returns what it keeps.
func (w *watch[T]) answer(o *object) *T {
	e, namespace, name := &entry[T]{w.keep(o), o.version()}, o.Metadata.Namespace, o.Metadata.Name
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.answered != nil {
		w.answered.set(namespace, name, e)
	}
	if old := w.objects[namespace][name]; e.version > w.version && (old == nil || e.version > old.version) {
		w.objects.set(namespace, name, e)
	}
	return &e.value
}

func (w *watch[T]) get(namespace, name string) (*T, error) {
	w.mu.RLock()
	defer w.mu.RUnlock()
	if e := w.objects[namespace][name]; e != nil && w.err == nil {
		return &e.value, nil
	}
	return nil, w.err
}

// sleep reports whether ctx outlasted the delay.
func sleep(ctx context.Context, delay time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(delay):
	}
	return ctx.Err() == nil
}
