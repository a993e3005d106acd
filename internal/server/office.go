package server

import (
	"context"
	"encoding/json"
	"errors"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"proa.dev/proa/internal/store"
	"proa.dev/proa/internal/store/etcd"
)

// leaseName is the Lease in kube-system whose holder runs the controllers and the scheduler.
const leaseName = "proa-controllers"

func leaseKey() store.Key {
	return store.Key{Resource: "leases.coordination.k8s.io", Namespace: metav1.NamespaceSystem, Name: leaseName}
}

// termKey names a record that the API does not serve. It is written with the Lease when a term begins, and at no
// renewal, so its revision can be a condition of all the leader's writes.
func termKey() store.Key { return store.Key{Resource: "terms", Name: leaseName} }

// An office is client-go's lock, for at most one term. It writes to the store itself, since a webhook that is down
// must not keep the cluster from having the controllers that would bring it back.
type office struct {
	store  *store.Store
	holder string
	lease  *store.Item  // as last read or written; nil if there is none
	term   atomic.Int64 // the revision of termKey, once this server has written it
}

func (o *office) Identity() string   { return o.holder }
func (o *office) Describe() string   { return leaseKey().String() }
func (o *office) RecordEvent(string) {}

func (o *office) fence() etcd.Fence {
	return etcd.Fence{Key: termKey().String(), Revision: o.term.Load()}
}

func (o *office) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	view, err := o.store.Latest(ctx)
	if err != nil {
		return nil, nil, err
	}
	if o.lease = view.Get(leaseKey()); o.lease == nil {
		return nil, nil, apierrors.NewNotFound(coordinationv1.Resource("leases"), leaseName)
	}
	record := resourcelock.LeaseSpecToLeaderElectionRecord(&o.lease.Object.(*coordinationv1.Lease).Spec)
	data, err := json.Marshal(record)
	return record, data, err
}

func (o *office) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return o.Update(ctx, record)
}

func (o *office) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Namespace: metav1.NamespaceSystem, Name: leaseName, UID: uuid.NewUUID(), CreationTimestamp: metav1.Now(),
	}}
	if o.lease != nil {
		lease = o.lease.Object.(*coordinationv1.Lease).DeepCopy()
	}
	lease.Spec = resourcelock.LeaderElectionRecordToLeaseSpec(&record)
	term := store.Write{Key: termKey(), Expect: o.term.Load(), Keep: true}
	if term.Expect == 0 {
		term.Keep, term.Expect = false, revisionOf(o.store.Snapshot().Get(term.Key))
		term.Object = &unstructured.Unstructured{Object: map[string]any{"holder": o.holder, "metadata": map[string]any{"name": leaseName}}}
	}
	written, err := o.store.Commit(ctx, store.Write{Key: leaseKey(), Object: lease, Expect: revisionOf(o.lease)}, term)
	if err == nil {
		o.lease = written
		o.term.CompareAndSwap(0, written.Revision)
	}
	return err
}

// awaitSuccessor returns when another term has begun, or ctx ends. The elector would go on trying until its deadline.
func (o *office) awaitSuccessor(ctx context.Context) {
	_ = follow(ctx, o.store, termKey(), func(term *store.Item) bool { return revisionOf(term) == o.term.Load() }) // superviseStore reports a failure
}

// follow shows goOn each state of an object, until it says no, ctx ends or the store fails.
func follow(ctx context.Context, s *store.Store, key store.Key, goOn func(*store.Item) bool) error {
	for ctx.Err() == nil {
		view, watch := s.ListAndWatch(key.Query())
		if !goOn(view.Get(key)) {
			watch.Stop()
			return nil
		}
		select {
		case <-ctx.Done():
		case <-watch.Ready():
		}
		_, err := watch.Take()
		if watch.Stop(); err != nil && !errors.Is(err, store.ErrTooSlow) {
			return err
		}
	}
	return nil
}

// resign lets another server lead at once, unless one does already. If it fails, the Lease expires.
func (o *office) resign(ctx context.Context) {
	if o.term.Load() == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if record, _, err := o.Get(ctx); err == nil && record.HolderIdentity == o.holder {
		record.HolderIdentity = ""
		_ = o.Update(ctx, *record)
	}
}

func revisionOf(item *store.Item) int64 {
	if item == nil {
		return 0
	}
	return item.Revision
}
