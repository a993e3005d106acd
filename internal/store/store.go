// Package store keeps every object of a cluster: decoded and indexed in memory, durable in a Backend.
//
// Stock Kubernetes holds an object in etcd, again in the API server's cache, and again in each
// component that watches it. Here there is one immutable copy, and all readers share it. A write
// goes to the back end first; only when that reports it durable does the store publish a new
// Snapshot and tell the watchers. So nobody sees a write that a crash could take back.
//
// The option that lost was to update memory first and undo on failure. It saves no fsync, and it
// can't work when other servers write to the same back end.
package store

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
)

// A Store is safe for concurrent use.
type Store struct {
	backend Backend
	schema  *Schema
	current atomic.Pointer[Snapshot]

	mu      sync.Mutex // held while publishing, so a new watch misses no event and gets none twice
	next    *Snapshot  // the private copy that writes go to
	log     changeLog
	watches map[Query]map[*Watch]struct{}
	failure error // set once memory can no longer follow the back end
}

// Open loads all that backend holds. The store owns backend from then on, even if Open fails.
func Open(backend Backend, schema *Schema) (*Store, error) {
	s := &Store{backend: backend, schema: schema, next: newSnapshot(schema), watches: map[Query]map[*Watch]struct{}{}}
	s.mu.Lock()
	loader := newLoader(s.next)
	revision, err := backend.Start(loader.add, s.follow)
	err = errors.Join(err, loader.finish())
	s.next.revision = revision
	s.log = newChangeLog(revision)
	s.current.Store(s.next.fork())
	s.mu.Unlock()
	if err != nil {
		return nil, errors.Join(err, backend.Close())
	}
	return s, nil
}

// Close ends all watches and closes the back end.
func (s *Store) Close() error {
	err := s.backend.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fail(ErrClosed)
	s.checkSeals()
	return err
}

// Snapshot returns the latest state that this server knows. It includes every write that this
// server has acknowledged.
func (s *Store) Snapshot() *Snapshot { return s.current.Load() }

// Latest returns a snapshot that includes every write that any server has acknowledged.
func (s *Store) Latest(ctx context.Context) (*Snapshot, error) {
	if err := s.backend.Sync(ctx); err != nil {
		return nil, err
	}
	return s.Snapshot(), nil
}

// A Write creates, replaces or deletes one object.
type Write struct {
	Key    Key
	Object Object // nil to delete; the caller must not change it afterwards
	Expect int64  // the revision of the item that the write is based on; 0 to create
	Keep   bool   // write nothing here, but fail the others unless Expect holds
}

// Commit makes all the writes happen or none, and returns when they are durable and visible. It
// returns the first write's new item, which is nil for a delete.
func (s *Store) Commit(ctx context.Context, writes ...Write) (*Item, error) {
	txn := &Txn{Ops: make([]Op, len(writes))}
	for i, w := range writes {
		op := &txn.Ops[i]
		op.Expect, op.Keep = w.Expect, w.Keep
		if w.Object == nil {
			op.Key = w.Key.String()
			continue
		}
		var err error
		if op.item, op.Value, err = s.Snapshot().freeze(w.Key, w.Object); err != nil {
			return nil, err
		}
		op.Key = op.item.path
	}
	if err := s.backend.Commit(ctx, txn); err != nil {
		return nil, err
	}
	return txn.Ops[0].item, nil
}

// Preview returns obj as Commit would store it, for a dry run.
func (s *Store) Preview(key Key, obj Object) (*Item, error) {
	item, _, err := s.Snapshot().freeze(key, obj)
	if err == nil {
		item.Object.SetResourceVersion(obj.GetResourceVersion())
	}
	return item, err
}

// follow publishes transactions that the back end has made durable.
func (s *Store) follow(txns []*Txn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure != nil {
		return
	}
	events := make([]*Event, 0, len(txns))
	for _, txn := range txns {
		for _, op := range txn.Ops {
			event, err := s.apply(op, txn.Revision)
			if err != nil {
				s.fail(err)
				return
			}
			if event != nil {
				events = append(events, event)
			}
		}
		s.next.revision = txn.Revision
	}
	s.current.Store(s.next.fork()) // first, so that whoever hears of an event can read its result
	if slices.ContainsFunc(txns, func(txn *Txn) bool { return txn.AfterGap }) {
		s.log = newChangeLog(s.next.revision)
		s.endWatches(ErrTooSlow) // the whole server was
		return
	}
	s.log.append(events)
	s.route(events)
}

func (s *Store) apply(op Op, revision int64) (event *Event, err error) {
	old, _ := s.next.items.Get(op.Key)
	item := op.item
	if op.Keep || op.Value == nil && old == nil {
		return nil, nil
	}
	if op.Value != nil && item == nil {
		if item, err = s.next.decodeItem(op.Key, op.Value); err != nil {
			return nil, err
		}
	}
	if old != nil {
		old.checkSeal()
		old.encodings.Store(nil) // the change log keeps old, and few will ask for it again
	}
	if item != nil {
		item.setRevision(revision)
	}
	s.next.replace(old, item, revision)
	return &Event{Revision: revision, Old: old, New: item}, nil
}

// Check returns the reason that the store no longer follows its back end, or nil.
func (s *Store) Check(ctx context.Context) error {
	if err := s.backend.Sync(ctx); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure
}
