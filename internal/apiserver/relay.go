package apiserver

import (
	"context"
	"net/http"
	"net/url"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/auth/fairness"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// A Relay answers reads in place of the store, as the federation's members do for pods.
type Relay struct {
	// Endpoint is a resource's own, perhaps with more columns.
	Endpoint *registry.Endpoint
	// Serves chooses among gets, lists and watches. The store answers the rest.
	Serves func(verb string, query url.Values) bool

	Get func(context.Context, *registry.Request) (registry.Object, error)
	// List returns all that is selected now, in one page, and a version to watch from.
	List func(context.Context, *registry.Request, *metainternal.ListOptions) (objects []registry.Object, version string, err error)
	// Watch passes send each change after the options' version, until ctx ends.
	Watch func(ctx context.Context, req *registry.Request, options *metainternal.ListOptions, send func(watch.EventType, registry.Object)) error
}

// relayFor returns the relay that answers a call, or nil.
func (c *call) relayFor(verb string) *Relay {
	for i, r := range c.server.Relays {
		if r.Endpoint.Resource == c.Resource && c.Subresource == "" && r.Serves(verb, c.query) {
			return &c.server.Relays[i]
		}
	}
	return nil
}

func (c *call) relay(r *Relay, verb string) error {
	ctx, done := c.untilShutdown()
	defer done()
	if c.Endpoint = r.Endpoint; verb == "get" {
		obj, err := r.Get(ctx, &c.Request)
		if err != nil {
			return err
		}
		return c.respond(http.StatusOK, obj)
	}
	options, err := c.listOptions(verb == "watch")
	switch {
	case err != nil:
		return err
	case options.Continue != "" || options.ResourceVersionMatch == metav1.ResourceVersionMatchExact:
		return apierrors.NewResourceExpired("these objects can be listed only as they are now")
	case options.Watch:
		return c.relayWatch(ctx, r, options)
	}
	objects, version, err := r.List(ctx, &c.Request, options)
	if err != nil {
		return err
	}
	return c.respondList(metav1.ListMeta{ResourceVersion: version}, slices.Values(unstored(c.Resource, objects)))
}

func unstored(resource *registry.Resource, objects []registry.Object) []*store.Item {
	items := make([]*store.Item, len(objects))
	for i, obj := range objects {
		items[i] = &store.Item{Key: resource.Key(obj.GetNamespace(), obj.GetName()), Object: obj}
	}
	return items
}

func (c *call) relayWatch(ctx context.Context, r *Relay, options *metainternal.ListOptions) (err error) {
	w := &watcher{call: c, options: options}
	if w.shown, err = c.presenter(); err != nil {
		return err
	}
	var present []registry.Object
	initial := ptr.Deref(options.SendInitialEvents, false)
	if initial || options.ResourceVersion == "" || options.ResourceVersion == "0" {
		if present, options.ResourceVersion, err = r.List(ctx, &c.Request, options); err != nil {
			return err
		}
	}
	c.streamEvents(ctx, w.timeout(), func(ctx context.Context, stream *eventStream) {
		w.stream = stream
		if initial {
			for _, obj := range present {
				w.sendRelayed(watch.Added, obj)
			}
			if err := w.bookmarkAt(options.ResourceVersion, map[string]string{metav1.InitialEventsAnnotationKey: "true"}); err != nil {
				stream.fail(err)
			}
		}
		stream.flush()
		fairness.Leave(ctx)
		err := r.Watch(ctx, &c.Request, options, func(change watch.EventType, obj registry.Object) {
			w.sendRelayed(change, obj)
			stream.flush()
		})
		if err != nil {
			stream.fail(err)
		}
	})
	return nil
}

func (w *watcher) sendRelayed(change watch.EventType, obj registry.Object) {
	if err := w.sendItem(change, &store.Item{Object: obj}); err != nil {
		w.stream.fail(err)
	}
}
