package storetest

import (
	"context"
	"slices"
	"sync"

	"proa.dev/proa/internal/store"
)

// Memory is a back end with no disk and no goroutine, for tests on fake time. It keeps its records
// when closed, so that starting it again is a restart. The zero value is empty.
type Memory struct {
	mu      sync.Mutex
	records map[string]store.Record
	writes  int64
	follow  func([]*store.Txn) // nil when closed
}

// Start implements store.Backend.
func (m *Memory) Start(load func(store.Record) error, follow func([]*store.Txn)) (int64, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.follow = follow; m.records == nil {
		m.records = map[string]store.Record{}
	}
	for _, r := range m.records {
		if err := load(r); err != nil {
			return 0, err
		}
	}
	return 1 + m.writes, nil
}

// Commit implements store.Backend.
func (m *Memory) Commit(_ context.Context, txn *store.Txn) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.follow == nil {
		return store.ErrClosed
	}
	if slices.ContainsFunc(txn.Ops, func(op store.Op) bool { return m.records[op.Key].Revision != op.Expect }) {
		return store.ErrConflict
	}
	m.writes++
	txn.Revision = 1 + m.writes
	for _, op := range txn.Ops {
		if op.Value != nil {
			m.records[op.Key] = store.Record{Key: op.Key, Value: op.Value, Revision: txn.Revision}
		} else if !op.Keep {
			delete(m.records, op.Key)
		}
	}
	m.follow([]*store.Txn{txn})
	return nil
}

// Sync implements store.Backend.
func (m *Memory) Sync(context.Context) error { return nil }

// Close implements store.Backend.
func (m *Memory) Close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.follow = nil
	return nil
}
