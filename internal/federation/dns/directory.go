package dns

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/federation/member"
	"proa.dev/proa/internal/store"
)

const (
	services = "services"
	clusters = "clusters." + api.Group

	// workers keep one slow host name from holding up every Service.
	workers = 8
	// retryListen is how soon the hub tries again for an address that it could not listen at.
	retryListen = time.Second
)

// A directory keeps a listing of each of the hub's Services, from what the fleet sees of their copies.
type directory struct {
	Config
	hub   *control.Client
	fleet *member.Fleet
	log   *slog.Logger
	// queue holds the keys of Services, of Clusters, and with no name, of all Services.
	queue workqueue.TypedRateLimitingInterface[store.Key]

	mu       sync.RWMutex
	listings map[store.Key]listing
	fault    error // why nothing is served
}

// Run serves the zone until ctx ends or the store fails. An address that it can't listen at does not stop
// the hub: it shows on each Service.
func Run(ctx context.Context, c Config, hub *control.Client, fleet *member.Fleet, log *slog.Logger) error {
	d := &directory{
		Config: c, hub: hub, fleet: fleet, log: log, listings: map[store.Key]listing{},
		queue: workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[store.Key](10*time.Millisecond, time.Minute)),
	}
	fleet.Subscribe(func(change member.Change) {
		switch change.Resource {
		case "":
			d.queue.Add(store.Key{Resource: clusters, Name: change.Cluster})
		case services:
			d.queue.Add(change.Key)
		}
	})
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var running sync.WaitGroup
	for _, resource := range []string{services, clusters} {
		running.Go(func() { cancel(d.follow(ctx, resource)) })
	}
	for range workers {
		running.Go(func() { d.work(ctx) })
	}
	d.listen(ctx)
	d.queue.ShutDown()
	running.Wait()
	if err := context.Cause(ctx); !errors.Is(err, ctx.Err()) {
		return err
	}
	return nil
}

func (d *directory) listen(ctx context.Context) {
	z := zone{origin: d.domain() + ".", federation: d.Name, server: d.Advertise.Addr(), find: d.find}
	for ctx.Err() == nil {
		err := serve(ctx, d.Listen, z, func() { d.setFault(nil) })
		if ctx.Err() == nil {
			d.setFault(fmt.Errorf("%w; free the address, or pick another with --federation-dns-listen", err))
		}
		select {
		case <-ctx.Done():
		case <-time.After(retryListen):
		}
	}
}

func (d *directory) setFault(fault error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if (fault == nil) == (d.fault == nil) {
		return
	}
	if fault != nil {
		d.log.Error("the federation's DNS zone is not served", control.Cause(fault))
	}
	d.fault = fault
	d.queue.Add(store.Key{Resource: services})
}

// find takes existence from the store, so that a new Service is never said not to exist.
func (d *directory) find(namespace, name string) (l listing, exists bool) {
	key := store.Key{Resource: services, Namespace: namespace, Name: name}
	d.mu.RLock()
	defer d.mu.RUnlock()
	l, listed := d.listings[key]
	l.partial = l.partial || !listed
	return l, d.snapshot().Get(key) != nil
}

func (d *directory) snapshot() *store.Snapshot { return d.hub.Registry.Store.Snapshot() }

// follow queues each of the hub's objects of a resource, now and when it changes.
func (d *directory) follow(ctx context.Context, resource string) (err error) {
	for err = store.ErrTooSlow; errors.Is(err, store.ErrTooSlow); {
		items, watch := d.hub.Registry.Store.ListAndWatch(store.Query{Resource: resource})
		for item := range items.Select(store.Query{Resource: resource}) {
			d.queue.Add(item.Key)
		}
		for err = nil; err == nil; {
			select {
			case <-ctx.Done():
				err = ctx.Err()
			case <-watch.Ready():
				var events []*store.Event
				events, err = watch.Take()
				for _, event := range events {
					d.queue.Add(event.Key())
				}
			}
		}
		watch.Stop()
	}
	return err
}

func (d *directory) work(ctx context.Context) {
	for {
		key, over := d.queue.Get()
		if over {
			return
		}
		if err := d.step(ctx, key); err == nil || ctx.Err() != nil {
			d.queue.Forget(key)
		} else if d.queue.AddRateLimited(key); !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			d.log.Warn("the federation's DNS will try again", "object", key.String(), control.Cause(err))
		}
		d.queue.Done(key)
	}
}

func (d *directory) step(ctx context.Context, key store.Key) error {
	switch {
	case key.Resource == clusters:
		d.queue.Add(store.Key{Resource: services})
		d.postSign(ctx, key)
	case key.Name == "":
		for item := range d.snapshot().Select(store.Query{Resource: services}) {
			d.queue.Add(item.Key)
		}
	default:
		return d.list(ctx, key)
	}
	return nil
}

// list brings a Service's listing and condition up to date.
func (d *directory) list(ctx context.Context, key store.Key) error {
	snapshot := d.snapshot()
	service := store.Get[*corev1.Service](snapshot, key.Namespace, key.Name)
	if service == nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.listings, key)
		return nil
	}
	d.mu.RLock()
	before, fault := d.listings[key], d.fault
	d.mu.RUnlock()
	s := survey{lookUp: func(host string) ([]netip.Addr, error) {
		d.queue.AddAfter(key, hostLifetime)
		return lookUp(ctx, host)
	}}
	for _, cluster := range store.List[*api.Cluster](snapshot, "") {
		s.visit(cluster, d.fleet.State(cluster.Name), service, before)
	}
	d.mu.Lock()
	d.listings[key] = s.listing()
	d.mu.Unlock()
	if s.partial && fault == nil {
		return nil
	}
	return d.hub.Do(ctx, report(service, s.condition(d.Config, service, fault))...)
}
