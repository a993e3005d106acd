package etcd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"golang.org/x/sync/errgroup"

	"proa.dev/proa/internal/store"
)

const (
	pageSize    = 1000
	pageTimeout = 30 * time.Second
)

// An instant is what a scan saw, in etcd's revisions.
type instant struct {
	revision int64 // of all etcd
	head     int64 // of the cluster's last write
	epoch    int64
}

// scan passes visit every record as it was at one instant.
func (b *Backend) scan(ctx context.Context, visit func(store.Record) error) (at instant, _ error) {
	objects := b.objectKey("")
	own, err := b.members.get(ctx, attemptTimeout, &pb.RangeRequest{Key: b.clusterKey()})
	if err != nil {
		return at, err
	}
	if _, err := b.accept(only(own)); err != nil {
		return at, b.stop(err)
	}
	at = instant{revision: own.Header.Revision, head: own.Header.Revision, epoch: only(own).ModRevision}
	head, err := b.members.get(ctx, attemptTimeout, &pb.RangeRequest{Key: b.headKey(), Revision: at.revision})
	if err != nil {
		return at, err
	}
	if kv := only(head); kv != nil {
		at.head = kv.ModRevision
	}
	for from := objects; ; {
		page, err := b.members.get(ctx, pageTimeout, &pb.RangeRequest{Key: from, RangeEnd: endOf(objects), Revision: at.revision, Limit: pageSize})
		if err != nil {
			return at, err
		}
		for _, kv := range page.Kvs {
			record, err := b.record(kv)
			if err == nil {
				err = visit(record)
			}
			if err != nil {
				return at, err
			}
			at.head = max(at.head, kv.ModRevision)
		}
		if !page.More {
			return at, nil
		}
		from = append(bytes.Clone(page.Kvs[len(page.Kvs)-1].Key), 0)
	}
}

func only(response *pb.RangeResponse) *mvccpb.KeyValue {
	if len(response.Kvs) == 0 {
		return nil
	}
	return response.Kvs[0]
}

// reload catches up without history, by telling the store what differs now. Only the watch's goroutine may call it.
func (b *Backend) reload() error {
	txns, gone := txnSet{}, maps.Clone(b.revisions)
	at, err := b.scan(b.life, func(r store.Record) error {
		if gone[r.Key] != r.Revision {
			txns.add(r.Revision, store.Op{Key: r.Key, Value: r.Value})
		}
		delete(gone, r.Key)
		return nil
	})
	if err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.epoch = at.epoch; at.head <= b.applied && len(gone) == 0 {
		b.publish(nil, at.revision) // only others wrote to etcd meanwhile
		return nil
	}
	if b.inFlight != nil {
		b.inFlight.untraceable = true
	}
	last := &store.Txn{Revision: b.revision(max(at.head, b.applied+1), closingSlot), AfterGap: true}
	for key := range gone {
		last.Ops = append(last.Ops, store.Op{Key: key})
	}
	b.publish(append(txns.inOrder(), last), at.revision)
	return nil
}

// Dump passes visit every record as it is in etcd, and as it was at one instant. Writes go on meanwhile.
func (b *Backend) Dump(visit func(store.Record) error) error {
	_, err := b.scan(b.life, visit)
	return err
}

// Create makes a cluster of these records under an empty prefix, at revisions above the one given. No server can
// use it until it is whole, and a failure leaves the prefix empty if etcd can still be reached.
func Create(ctx context.Context, config Config, keys string, revision int64, records iter.Seq2[store.Record, error]) error {
	b, err := open(ctx, config, restoring(keys, revision), true, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	if _, err = b.Start(func(store.Record) error { return nil }, func([]*store.Txn) {}); err == nil {
		err = b.fill(ctx, records)
	}
	_ = b.Close() // its watch would object to what follows
	defer b.members.close()
	whole := b.want
	whole.Restoring = ""
	finish := put(b.clusterKey(), whole.encode())
	if err != nil {
		finish = remove([]byte(b.prefix), endOf([]byte(b.prefix)))
	}
	unfinished := &pb.Compare{Key: b.clusterKey(), Target: pb.Compare_VALUE, TargetUnion: &pb.Compare_Value{Value: b.want.encode()}}
	_, failure := b.members.transact(context.WithoutCancel(ctx), &pb.TxnRequest{Compare: []*pb.Compare{unfinished}, Success: []*pb.RequestOp{finish}})
	return errors.Join(err, failure)
}

func (b *Backend) fill(ctx context.Context, records iter.Seq2[store.Record, error]) error {
	writes, ctx := errgroup.WithContext(ctx)
	writes.SetLimit(2 * slots)
	for r, err := range records {
		if err != nil {
			return errors.Join(err, writes.Wait())
		}
		writes.Go(func() error {
			if err := b.Commit(ctx, &store.Txn{Ops: []store.Op{{Key: r.Key, Value: r.Value}}}); err != nil {
				return fmt.Errorf("write %s: %w", r.Key, err)
			}
			return nil
		})
		if ctx.Err() != nil {
			break
		}
	}
	return writes.Wait()
}
