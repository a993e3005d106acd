package etcd

import (
	"context"
	"errors"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// A question asks etcd how far the watch must get. All the Syncs that begin before it is sent share it.
type question struct {
	answered chan struct{}
	revision int64
	err      error
}

// contact is what the back end knows of its way to etcd.
type contact struct {
	mu      sync.Mutex
	next    *question // not sent yet
	lasting context.Context
	lose    func()
}

type syncedKey struct{}

// Synced returns a context in which Sync has nothing to do. It is for work that has had one Sync since it began, and
// so already sees every write that was acknowledged before.
func Synced(ctx context.Context) context.Context { return context.WithValue(ctx, syncedKey{}, true) }

// Sync implements store.Backend.
func (b *Backend) Sync(ctx context.Context) error {
	if ctx.Value(syncedKey{}) != nil {
		return nil
	}
	return b.sync(ctx)
}

func (b *Backend) sync(ctx context.Context) error {
	b.contact.mu.Lock()
	if b.contact.next == nil {
		b.contact.next = &question{answered: make(chan struct{})}
		signal(b.asked)
	}
	q := b.contact.next
	b.contact.mu.Unlock()

	ctx, cancel := context.WithTimeoutCause(ctx, patience, errTimedOut)
	defer cancel()
	err := b.waitFor(ctx, q.answered)
	if err == nil && q.err == nil {
		err = b.await(ctx, q.revision)
	}
	if errors.Is(err, errTimedOut) || err == nil && q.err != nil {
		return errUnreachable()
	}
	if err == nil {
		b.contact.regain(b.life)
	}
	return err
}

var errTimedOut = errors.New("timed out")

func (b *Backend) waitFor(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-b.life.Done():
		return context.Cause(b.life)
	}
}

func (b *Backend) answerSyncs() {
	for b.waitFor(b.life, b.asked) == nil {
		b.contact.mu.Lock()
		q := b.contact.next
		b.contact.next = nil
		b.contact.mu.Unlock()
		q.revision, q.err = b.latest()
		close(q.answered)
	}
}

// latest returns the revision of the last batch. etcd's own may be later, if others use it too.
func (b *Backend) latest() (int64, error) {
	followed := b.position()
	head, err := b.members.get(b.life, attemptTimeout, &pb.RangeRequest{Key: b.headKey(), KeysOnly: true})
	if err == nil {
		err = b.checkSource(head.Header)
	}
	switch {
	case err != nil:
		return 0, err
	case head.Header.Revision < followed:
		return 0, b.stop(errors.New("etcd has gone back to an earlier revision, as after a restore of its own snapshot; start the server again"))
	case len(head.Kvs) == 0:
		return head.Header.Revision, nil // see sendBare
	}
	return head.Kvs[0].ModRevision, nil
}

// progressDelay is how long a wait lasts before etcd is asked whether the revision has no event for this prefix.
const progressDelay = 50 * time.Millisecond

// await returns when all up to one of etcd's revisions has been followed.
func (b *Backend) await(ctx context.Context, revision int64) error {
	for {
		b.mu.Lock()
		applied, advanced := b.applied, b.advanced
		b.mu.Unlock()
		if applied >= revision {
			return nil
		}
		select {
		case <-advanced:
		case <-time.After(progressDelay):
			signal(b.impatient)
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-b.life.Done():
			return context.Cause(b.life)
		}
	}
}

// heartbeat bounds how long a watch on a member that has gone silent passes for a quiet one.
const heartbeat = 2 * time.Second

func (b *Backend) keepInTouch() {
	for {
		select {
		case <-b.life.Done():
			return
		case <-time.After(heartbeat):
		}
		if b.sync(b.life) != nil {
			b.contact.mu.Lock()
			b.contact.lose()
			b.contact.mu.Unlock()
		}
	}
}

func (c *contact) regain(life context.Context) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lasting == nil || c.lasting.Err() != nil {
		c.lasting, c.lose = context.WithCancel(life)
	}
}

// InTouch returns a context that ends when etcd has been out of reach for some seconds, and memory may be far behind.
func (b *Backend) InTouch() context.Context {
	b.contact.mu.Lock()
	defer b.contact.mu.Unlock()
	return b.contact.lasting
}
