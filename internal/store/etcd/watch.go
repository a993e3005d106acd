package etcd

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"proa.dev/proa/internal/store"
)

var errCompactedPast = errors.New("etcd no longer has the changes that this server missed")

// watch follows etcd for as long as the back end lives. A watch that breaks resumes where it was.
func (b *Backend) watch() {
	for {
		err := b.watchOnce()
		if errors.Is(err, errCompactedPast) {
			b.log.Warn("everything is read again, and clients' watches start anew", "cause", err)
			if err = b.reload(); err == nil {
				continue
			}
		}
		if b.log.Debug("the watch of etcd broke", "error", err); !pause(b.life) {
			return
		}
	}
}

func (b *Backend) watchOnce() error {
	l, err := b.members.link()
	if err != nil {
		return err
	}
	var nudging sync.WaitGroup
	defer nudging.Wait()
	ctx, cancel := context.WithCancel(needingLeader(b.life))
	defer cancel()
	stream, err := pb.NewWatchClient(l).Watch(ctx)
	if err == nil {
		prefix := []byte(b.prefix)
		create := &pb.WatchCreateRequest{Key: prefix, RangeEnd: endOf(prefix), StartRevision: b.position() + 1}
		_ = stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}) // Recv says why not
	}
	for err == nil {
		var response *pb.WatchResponse
		switch response, err = stream.Recv(); {
		case err != nil:
		case response.CompactRevision != 0:
			return errCompactedPast
		case response.Canceled:
			return errors.New(response.CancelReason)
		case response.Created:
			nudging.Go(func() { b.askForProgress(ctx, stream) })
		default:
			if err := b.apply(response); err != nil {
				return b.stop(err)
			}
		}
	}
	if ctx.Err() == nil {
		b.members.report(l, err)
	}
	return err
}

func (b *Backend) askForProgress(ctx context.Context, stream pb.Watch_WatchClient) {
	for b.waitFor(ctx, b.impatient) == nil {
		_ = stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}})
	}
}

// apply follows a response, which holds whole revisions, or else says that there is no event up to its header's.
func (b *Backend) apply(response *pb.WatchResponse) error {
	if err := b.checkSource(response.Header); err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	var txns []*store.Txn
	reached := response.Header.Revision
	for events := response.Events; len(events) > 0; {
		reached = events[0].Kv.ModRevision
		n := 1
		for n < len(events) && events[n].Kv.ModRevision == reached {
			n++
		}
		more, err := b.unpack(reached, events[:n])
		if err != nil {
			return err
		}
		txns, events = append(txns, more...), events[n:]
	}
	b.publish(txns, reached)
	return nil
}

// unpack turns the events of one of etcd's revisions into the transactions that made them.
func (b *Backend) unpack(modified int64, events []*mvccpb.Event) ([]*store.Txn, error) {
	var head manifest
	txns, headMoved := txnSet{}, false
	for _, e := range events { // the head comes first
		key, isObject := b.path(e.Kv)
		switch {
		case isObject && e.Type == mvccpb.Event_DELETE:
			txns.add(b.revision(modified, head.deletes[key]), store.Op{Key: key})
		case isObject:
			record, err := b.record(e.Kv)
			if err != nil {
				return nil, err
			}
			txns.add(record.Revision, store.Op{Key: key, Value: record.Value})
		case bytes.Equal(e.Kv.Key, b.headKey()):
			head, headMoved = decodeManifest(e.Kv.Value), true
		case bytes.Equal(e.Kv.Key, b.clusterKey()):
			if _, err := b.accept(e.Kv); err != nil {
				return nil, err
			}
			b.epoch = modified
		}
	}
	if own := b.inFlight; own != nil && own.id == head.batch {
		own.recognise(txns, b.revision(modified, 0))
	}
	if !headMoved && len(txns) == 0 {
		return nil, nil
	}
	return append(txns.inOrder(), &store.Txn{Revision: b.revision(modified, closingSlot)}), nil
}

// publish tells the store, and then those who wait for one of etcd's revisions.
func (b *Backend) publish(txns []*store.Txn, reached int64) {
	for _, txn := range txns {
		for _, op := range txn.Ops {
			if op.Value != nil {
				b.revisions[op.Key] = txn.Revision
			} else if !op.Keep {
				delete(b.revisions, op.Key)
			}
		}
	}
	if len(txns) > 0 {
		b.follow(txns)
	}
	if reached > b.applied {
		close(b.advanced)
		b.applied, b.advanced = reached, make(chan struct{})
	}
}

// A txnSet gathers operations by the store's revision.
type txnSet map[int64]*store.Txn

func (s txnSet) add(revision int64, op store.Op) {
	if s[revision] == nil {
		s[revision] = &store.Txn{Revision: revision}
	}
	s[revision].Ops = append(s[revision].Ops, op)
}

func (s txnSet) inOrder() []*store.Txn {
	return slices.SortedFunc(maps.Values(s), func(a, b *store.Txn) int { return cmp.Compare(a.Revision, b.Revision) })
}
