package store

import (
	"context"
	"errors"
)

var (
	// ErrConflict says that an object was not at the revision that a write expected.
	ErrConflict = errors.New("the object has changed")
	// ErrFull says that a write was refused for want of space. Reads go on.
	ErrFull = errors.New("the store has no room")
	// ErrClosed says that the store is shutting down.
	ErrClosed = errors.New("the store is closed")
)

// A Backend makes writes durable and puts them in one order. Other servers may write to it too.
// Package storetest holds the tests that each one must pass.
type Backend interface {
	// Start passes load every stored record, and returns the revision that they are current at. From
	// then on it passes follow every later transaction, whoever wrote it: once, in order, only when
	// it is durable, and never concurrently. Revisions only grow, across restarts too.
	Start(load func(Record) error, follow func([]*Txn)) (revision int64, err error)

	// Commit makes all of txn's operations happen at one new revision, or none and returns
	// ErrConflict. It returns after follow has been given txn itself, or what it conflicted with.
	// After any other error the outcome is unknown.
	Commit(ctx context.Context, txn *Txn) error

	// Sync returns once follow has been given all that any server committed before the call.
	Sync(ctx context.Context) error

	Close() error
}

// A Record is a stored value. Value is valid only during the call that passes it.
type Record struct {
	Key      string
	Value    []byte
	Revision int64
}

// A Txn is a few operations on different keys.
type Txn struct {
	Ops      []Op
	Revision int64 // set by the back end
	// AfterGap says that the back end has lost the history before this transaction. It reports what differs now, in
	// one call of follow, and the last transaction of that call has this set. Some changes are missing or out of order.
	AfterGap bool
}

// An Op sets a key to Value, or deletes it if that is nil. With Keep, it is only a condition.
type Op struct {
	Key    string
	Value  []byte
	Expect int64 // the revision that the key must be at; 0 if it must not exist
	Keep   bool

	item *Item // Value, already decoded, if this server wrote it
}

// Decoded reports that this server wrote the value, so the store will not read it.
func (op *Op) Decoded() bool { return op.item != nil }
