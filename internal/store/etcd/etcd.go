// Package etcd is the back end that several servers share.
//
// Each server loads everything once and then follows etcd's watch, its own writes included. So all apply the same
// transactions in the same order, and a read is linearizable once the watch has reached what etcd has.
//
// etcd spends most of a write on the request, so up to 31 transactions travel as one, nested, each with its own
// conditions. They must not share a revision, or a watch that ended between two would lose the second. So each of
// etcd's revisions stands for 32 of the store's, and a transaction takes the one of its slot in the batch. The option
// that lost was a counter in etcd, on which all servers' writes would conflict.
//
// In format 1, these keys are below the prefix:
//
//	cluster        the format, a fingerprint of the cluster's keys, and its first revision
//	head           the manifest of the last batch
//	objects/PATH   one byte for the slot, and the value
package etcd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"proa.dev/proa/internal/store"
)

// A Backend keeps a store under one prefix of an etcd.
type Backend struct {
	layout
	members *members
	want    description
	etcdID  uint64
	log     *slog.Logger

	life      context.Context // its cause is store.ErrClosed, or why etcd can't be used again
	end       context.CancelCauseFunc
	running   sync.WaitGroup
	commits   chan *commit
	asked     chan struct{} // a Sync waits for the next question to etcd
	impatient chan struct{} // somebody waits for a revision that may have no event

	mu        sync.Mutex // held during follow, so what it guards is what the store has been told
	follow    func([]*store.Txn)
	revisions map[string]int64 // the store's, by key
	applied   int64            // etcd's revision, up to which all has been followed
	advanced  chan struct{}    // closed when applied grows
	epoch     int64            // etcd's revision of the cluster key
	inFlight  *batch

	contact contact
}

func newBackend(config Config, want description, log *slog.Logger) *Backend {
	b := &Backend{
		layout: newLayout(config.Prefix), members: newMembers(config, log), want: want, log: log,
		commits: make(chan *commit, 1024), asked: make(chan struct{}, 1), impatient: make(chan struct{}, 1),
		revisions: map[string]int64{}, advanced: make(chan struct{}),
	}
	b.life, b.end = context.WithCancelCause(context.Background())
	b.contact.regain(b.life)
	return b
}

// Start implements store.Backend.
func (b *Backend) Start(load func(store.Record) error, follow func([]*store.Txn)) (int64, error) {
	at, err := b.scan(b.life, func(r store.Record) error {
		b.revisions[r.Key] = r.Revision
		return load(r)
	})
	if err != nil {
		return 0, fmt.Errorf("read %s: %w", b, err)
	}
	b.follow, b.applied, b.epoch = follow, at.revision, at.epoch
	for _, job := range []func(){b.watch, b.commitBatches, b.answerSyncs, b.keepInTouch, b.compactPeriodically} {
		b.running.Go(job)
	}
	return b.revision(at.head, closingSlot), nil
}

// Wait returns when ctx ends, or with the reason that the back end has stopped for good.
func (b *Backend) Wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return nil
	case <-b.life.Done():
		return context.Cause(b.life)
	}
}

// Close implements store.Backend. The outcome of a commit that has not returned is unknown.
func (b *Backend) Close() error {
	b.end(store.ErrClosed)
	b.running.Wait()
	b.members.close()
	return nil
}

// compactPeriodically keeps one to two intervals of history, which serves only a server whose watch has broken. Every
// server does it, with no write to agree on whose turn it is, so it goes on when etcd is full.
func (b *Backend) compactPeriodically() {
	interval := b.members.config.CompactionInterval
	for interval > 0 {
		revision := b.position()
		select {
		case <-b.life.Done():
			return
		case <-time.After(interval):
		}
		if err := b.compactTo(b.life, revision); err != nil && b.life.Err() == nil {
			b.log.Warn("etcd's history was not compacted", "error", err)
		}
	}
}

// Compact drops the values that have been replaced or deleted.
func (b *Backend) Compact(ctx context.Context) error { return b.compactTo(ctx, b.position()) }

func (b *Backend) compactTo(ctx context.Context, revision int64) error {
	_, err := insist(ctx, b.members, patience, func(ctx context.Context, l *link) (*pb.CompactionResponse, error) {
		return l.Compact(ctx, &pb.CompactionRequest{Revision: revision})
	})
	if is(err, rpctypes.ErrCompacted) {
		return nil // somebody else got there first
	}
	return err
}

func (b *Backend) position() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.applied
}

// stop ends the back end for good, and returns why.
func (b *Backend) stop(reason error) error {
	b.end(reason)
	return reason
}

// checkSource stops the back end if an answer comes from another etcd than the first did.
func (b *Backend) checkSource(header *pb.ResponseHeader) error {
	if header.GetClusterId() != b.etcdID {
		return b.stop(errors.New("--etcd-servers reach more than one etcd, or etcd was replaced; name the members of one, and start the server again"))
	}
	return nil
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
