package etcd

import (
	"context"
	"errors"
	"slices"

	"proa.dev/proa/internal/store"
)

// A batch stays within etcd's default limits, of 1.5 MB and of 128 operations along any path of nested transactions.
// A larger transaction goes alone.
const (
	maxBatchBytes = 1 << 20
	maxSharedOps  = 128 - slots - 1
)

// A Fence is a key and a revision of it. A leader's writes take effect only while the key stays at that revision.
type Fence struct {
	Key      string
	Revision int64
}

type fenceKey struct{}

// Fenced returns a context whose commits fail with ErrDeposed once f has moved. etcd checks that in the same
// transaction, so it holds for a server that was paused or cut off, and does not know yet.
func Fenced(ctx context.Context, f Fence) context.Context {
	return context.WithValue(ctx, fenceKey{}, f)
}

type commit struct {
	txn      *store.Txn
	fence    Fence           // zero if there is none
	gaveUp   <-chan struct{} // its caller has
	alone    bool
	followed bool // guarded by Backend.mu
	err      error
	done     chan struct{}
}

// conditions returns the transaction's operations, and its fence as one more.
func (c *commit) conditions() []store.Op {
	if c.fence == (Fence{}) {
		return c.txn.Ops
	}
	return append(slices.Clip(c.txn.Ops), store.Op{Key: c.fence.Key, Expect: c.fence.Revision, Keep: true})
}

func (c *commit) finish(err error) {
	c.err = err
	close(c.done)
}

// Commit implements store.Backend.
func (b *Backend) Commit(ctx context.Context, txn *store.Txn) error {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, errTimedOut)
	defer cancel()
	c := &commit{txn: txn, gaveUp: ctx.Done(), alone: len(txn.Ops) > maxSharedOps, done: make(chan struct{})}
	c.fence, _ = ctx.Value(fenceKey{}).(Fence)
	if !slices.ContainsFunc(txn.Ops, func(op store.Op) bool { return op.Value != nil || !op.Keep && op.Expect != 0 }) {
		return errors.New("the transaction changes nothing") // so the watch could not show its outcome
	}
	select {
	case b.commits <- c:
	case <-ctx.Done():
	case <-b.life.Done():
	}
	switch err := b.waitFor(ctx, c.done); {
	case errors.Is(err, errTimedOut):
		return errUnknownOutcome()
	case err != nil:
		return err
	}
	return c.err
}

// commitBatches has one batch in flight. Whatever queues up meanwhile goes into the next.
func (b *Backend) commitBatches() {
	var waiting []*commit
	for b.life.Err() == nil {
		if len(waiting) == 0 {
			select {
			case first := <-b.commits:
				waiting = append(waiting, first)
			case <-b.life.Done():
				return
			}
		}
		for len(waiting) < 4*slots && len(b.commits) > 0 {
			waiting = append(waiting, <-b.commits)
		}
		var next *batch
		if next, waiting = b.gather(waiting); len(next.commits) > 0 {
			waiting = append(b.send(next), waiting...)
		}
	}
}

// gather takes the commits that can go together. etcd checks all of a batch's conditions before it writes, so one that
// depends on a key that an earlier one writes must wait. One that is bound to fail is answered here.
func (b *Backend) gather(waiting []*commit) (_ *batch, left []*commit) {
	b.mu.Lock()
	defer b.mu.Unlock()
	next, written, size := newBatch(b.epoch), map[string]bool{}, 0
	for _, c := range waiting {
		if err := b.doomed(c); err != nil {
			c.finish(err)
			continue
		}
		bytes := 0
		for _, op := range c.txn.Ops {
			bytes += 3*len(op.Key) + len(op.Value)
		}
		if n := len(next.commits); n > 0 && (n == closingSlot || size+bytes > maxBatchBytes || c.alone || next.commits[0].alone ||
			slices.ContainsFunc(c.conditions(), func(op store.Op) bool { return written[op.Key] })) {
			left = append(left, c)
			continue
		}
		next.commits, size = append(next.commits, c), size+bytes
		for _, op := range c.txn.Ops {
			written[op.Key] = written[op.Key] || !op.Keep
		}
	}
	b.inFlight = next
	return next, left
}

// doomed returns why a commit can't succeed, as far as this server knows.
func (b *Backend) doomed(c *commit) error {
	select {
	case <-c.gaveUp:
		return errUnknownOutcome()
	default:
	}
	switch {
	case b.deposed(c):
		return ErrDeposed
	case slices.ContainsFunc(c.txn.Ops, func(op store.Op) bool { return b.revisions[op.Key] != op.Expect }):
		return store.ErrConflict
	}
	return nil
}

func (b *Backend) deposed(c *commit) bool { return b.revisions[c.fence.Key] != c.fence.Revision }
