package pebble

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2"

	"proa.dev/proa/internal/store"
)

// maxGroup is how many transactions may share one fsync.
const maxGroup = 512

type commit struct {
	txn  *store.Txn
	err  error
	done chan struct{}
}

// Commit implements store.Backend.
func (b *Backend) Commit(ctx context.Context, txn *store.Txn) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if b.disk.stuck.Load() {
		return b.disk.full()
	}
	c := &commit{txn: txn, done: make(chan struct{})}
	if err := b.enqueue(ctx, c); err != nil {
		return err
	}
	select {
	case <-c.done:
		return c.err
	case <-ctx.Done(): // a disk that stalls must not hold a client past its deadline
		return ctx.Err()
	}
}

func (b *Backend) enqueue(ctx context.Context, c *commit) error {
	b.closing.RLock()
	defer b.closing.RUnlock()
	if b.closed {
		return store.ErrClosed
	}
	select {
	case b.queue <- c:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// commitGroups is the only writer. Whatever queues up during one fsync goes into the next, so a
// lone writer waits for nobody, and a crowd shares the cost.
func (b *Backend) commitGroups(follow func([]*store.Txn)) {
	var broken error // after a failed write, nobody knows what the disk holds
	group := make([]*commit, 0, maxGroup)
	for first := range b.queue {
		group = append(group[:0], first)
		for len(group) < maxGroup && len(b.queue) > 0 {
			group = append(group, <-b.queue)
		}
		if broken == nil {
			broken = b.write(group, follow)
		}
		for _, c := range group {
			if broken != nil {
				c.err = fmt.Errorf("write to the store in %s: %w", b.dir, broken)
			}
			close(c.done)
		}
		clear(group)
	}
}

func (b *Backend) write(group []*commit, follow func([]*store.Txn)) (err error) {
	batch := b.db.NewBatch()
	defer func() { err = errors.Join(err, batch.Close()) }()
	accepted, free := make([]*store.Txn, 0, len(group)), b.disk.free()
	for _, c := range group {
		if c.err = b.disk.admit(c.txn, free); c.err != nil {
			continue
		}
		if !b.holds(c.txn) {
			c.err = store.ErrConflict
			continue
		}
		b.revision++
		c.txn.Revision = b.revision
		for _, op := range c.txn.Ops {
			if err := b.stage(batch, op); err != nil {
				return err
			}
		}
		accepted = append(accepted, c.txn)
	}
	if len(accepted) == 0 {
		return nil
	}
	if err := batch.Set([]byte(revisionKey), binary.BigEndian.AppendUint64(nil, uint64(b.revision)), nil); err != nil {
		return err
	}
	if err := batch.Commit(pebble.Sync); err != nil {
		return err
	}
	follow(accepted)
	return nil
}

func (b *Backend) holds(txn *store.Txn) bool {
	for _, op := range txn.Ops {
		if b.revisions[op.Key] != op.Expect {
			return false
		}
	}
	return true
}

func (b *Backend) stage(batch *pebble.Batch, op store.Op) error {
	if op.Keep {
		return nil
	}
	key := objectPrefix + op.Key
	if op.Value == nil {
		delete(b.revisions, op.Key)
		return batch.Delete([]byte(key), nil)
	}
	b.revisions[op.Key] = b.revision
	set := batch.SetDeferred(len(key), 8+len(op.Value))
	copy(set.Key, key)
	binary.BigEndian.PutUint64(set.Value, uint64(b.revision))
	copy(set.Value[8:], op.Value)
	return set.Finish()
}
