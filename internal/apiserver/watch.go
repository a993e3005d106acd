package apiserver

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"time"

	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"proa.dev/proa/internal/apiserver/wire"
	"proa.dev/proa/internal/auth/fairness"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

const bookmarkInterval = time.Minute

// A watcher sends one client the changes to what it selected.
type watcher struct {
	*call
	options   *metainternal.ListOptions
	selection *registry.Selection
	shown     *presenter
	stream    *eventStream
	revision  int64 // the client has all events up to here
}

func (c *call) watch() (err error) {
	w := &watcher{call: c}
	if w.options, err = c.listOptions(true); err != nil {
		return err
	}
	if w.revision, err = parseRevision(w.options.ResourceVersion); err != nil {
		return err
	}
	if w.shown, err = c.presenter(); err != nil {
		return err
	}
	view, err := c.notOlderThan(0)
	if err != nil {
		return err
	}
	if w.selection, err = c.Resource.Select(view, c.Namespace, w.options.LabelSelector, w.options.FieldSelector); err != nil {
		return err
	}
	if w.revision == 0 {
		w.revision = view.Revision()
	}
	ctx, done := c.untilShutdown()
	defer done()
	c.streamEvents(ctx, w.timeout(), func(ctx context.Context, stream *eventStream) {
		w.stream = stream
		if err := w.run(ctx); err != nil && !errors.Is(err, store.ErrTooSlow) && !errors.Is(err, store.ErrClosed) {
			stream.fail(err)
		}
	})
	return nil
}

// timeout varies, so that clients that connected together don't come back together.
func (w *watcher) timeout() time.Duration {
	if seconds := w.options.TimeoutSeconds; seconds != nil && *seconds > 0 {
		return time.Duration(min(*seconds, 1<<24)) * time.Second
	}
	return 30*time.Minute + rand.N(30*time.Minute)
}

func (w *watcher) run(ctx context.Context) error {
	changes, err := w.start()
	if err != nil {
		return err
	}
	defer changes.Stop()
	fairness.Leave(ctx)
	redefined, stop := w.redefinitions()
	defer stop()
	bookmarks := time.NewTicker(bookmarkInterval)
	defer bookmarks.Stop()
	for err == nil && w.stream.flush() {
		select {
		case <-changes.Ready():
			var events []*store.Event
			if events, err = changes.Take(); err == nil {
				err = w.send(events)
			}
		case <-bookmarks.C:
			err = w.catchUp(changes)
		case <-ctx.Done():
			return w.catchUp(changes)
		case <-redefined:
			return w.catchUp(changes)
		}
	}
	return err
}

// start subscribes, and sends the objects that exist if the client asked for them.
func (w *watcher) start() (*store.Watch, error) {
	if initial := w.options.SendInitialEvents; initial == nil || !*initial {
		changes, err := w.server.Registry.Store.Watch(w.selection.Query, w.revision)
		if errors.Is(err, store.ErrCompacted) {
			return nil, expired(w.revision)
		}
		return changes, err
	}
	if _, err := w.notOlderThan(w.revision); err != nil {
		return nil, err
	}
	view, changes := w.server.Registry.Store.ListAndWatch(w.selection.Query)
	if err := w.sendInitial(view); err != nil {
		changes.Stop()
		return nil, err
	}
	return changes, nil
}

func (w *watcher) sendInitial(view *store.Snapshot) error {
	for item := range w.selection.In(view, "") {
		if err := w.sendItem(watch.Added, item); err != nil {
			return err
		}
	}
	if err := w.selection.Err(); err != nil {
		return err
	}
	return w.bookmark(view.Revision(), map[string]string{metav1.InitialEventsAnnotationKey: "true"})
}

// send tells the client of events as its selector sees them: an object that stops matching is deleted.
func (w *watcher) send(events []*store.Event) (err error) {
	for _, e := range events {
		switch was, is := w.selection.Matches(e.Old), w.selection.Matches(e.New); {
		case w.selection.Err() != nil:
			err = w.selection.Err()
		case was && is:
			err = w.sendItem(watch.Modified, e.New)
		case is:
			err = w.sendItem(watch.Added, e.New)
		case was:
			err = w.sendItem(watch.Deleted, e.Departed())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *watcher) sendItem(change watch.EventType, item *store.Item) error {
	bare, err := w.shown.item(item)
	if err == nil {
		w.stream.add(change, w.shown.kind, bare)
	}
	return err
}

// catchUp sends what is queued and then a bookmark, from which the client can resume.
func (w *watcher) catchUp(changes *store.Watch) error {
	events, revision, err := changes.Drain()
	if err == nil {
		err = w.send(events)
	}
	if err != nil || revision == w.revision {
		return err
	}
	return w.bookmark(revision, nil)
}

func (w *watcher) bookmark(revision int64, annotations map[string]string) error {
	w.revision = revision
	return w.bookmarkAt(strconv.FormatInt(revision, 10), annotations)
}

func (w *watcher) bookmarkAt(version string, annotations map[string]string) error {
	if !w.options.AllowWatchBookmarks || w.format.Shape == wire.Table && annotations == nil {
		return nil
	}
	blank := w.New()
	blank.SetResourceVersion(version)
	blank.SetAnnotations(annotations)
	bare, err := w.shown.bookmark(blank)
	if err == nil {
		w.stream.add(watch.Bookmark, w.shown.kind, bare)
	}
	return err
}

// redefinitions returns a channel that closes when a custom resource's definition changes. The watch
// then ends, and the client's next one shows objects as the new schema has them.
func (w *watcher) redefinitions() (<-chan struct{}, func()) {
	if w.Resource.Custom() == nil {
		return nil, func() {}
	}
	reg := w.server.Registry
	_, definition := reg.Store.ListAndWatch(store.Query{Resource: registry.Definitions, Name: w.Resource.Storage()})
	redefined, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer definition.Stop()
		for {
			if now := reg.Catalog().Resource(w.Resource.GroupVersionResource()); now == nil || now.Custom().ID != w.Resource.Custom().ID {
				close(redefined)
				return
			}
			select {
			case <-definition.Ready():
				_, _ = definition.Take() // if the store has failed, the watch of the objects says so
			case <-stopped:
				return
			}
		}
	}()
	return redefined, func() { close(stopped) }
}
