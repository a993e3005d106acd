package store

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"sync"
)

// FederationPrefix starts each of the federation's keys. No resource has a colon in its name.
const FederationPrefix = "federation:"

// A Split shares a back end between two stores, so that one backup, one encryption key and one revision
// counter cover both. The Split itself is the back end of the local cluster, and must start first.
type Split struct {
	Backend
	used chan struct{}

	mu       sync.Mutex
	revision int64
	waiting  map[string]Record // the federation's, until its store opens; nil if there never was one
	follow   func([]*Txn)      // that store's
}

// NewSplit returns a Split that owns shared.
func NewSplit(shared Backend) *Split { return &Split{Backend: shared, used: make(chan struct{})} }

// Used is closed once there is something for the federation, whose store has not opened yet.
func (s *Split) Used() <-chan struct{} { return s.used }

// Federation returns the other back end. It may start at any time, once. Closing it does nothing.
func (s *Split) Federation() Backend { return federationBackend{s} }

// Start implements Backend.
func (s *Split) Start(load func(Record) error, follow func([]*Txn)) (revision int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.revision, err = s.Backend.Start(func(r Record) error {
		key, federated := strings.CutPrefix(r.Key, FederationPrefix)
		if !federated {
			return load(r)
		}
		s.keep(Record{key, bytes.Clone(r.Value), r.Revision})
		return nil
	}, func(txns []*Txn) {
		follow(localPart(txns))
		s.followFederation(txns)
	})
	return s.revision, err
}

func isFederated(op Op) bool { return strings.HasPrefix(op.Key, FederationPrefix) }

// Each store is given every transaction, without the other's operations. So both keep the back end's
// revision, and all servers agree on it.
func localPart(txns []*Txn) []*Txn {
	mixed := func(txn *Txn) bool { return slices.ContainsFunc(txn.Ops, isFederated) }
	if !slices.ContainsFunc(txns, mixed) {
		return txns
	}
	parts := make([]*Txn, len(txns))
	for i, txn := range txns {
		parts[i] = new(*txn)
		parts[i].Ops = slices.DeleteFunc(slices.Clone(txn.Ops), isFederated)
	}
	return parts
}

func federatedPart(txns []*Txn) []*Txn {
	parts := make([]*Txn, len(txns))
	for i, txn := range txns {
		parts[i] = new(*txn)
		parts[i].Ops = nil
		for _, op := range txn.Ops {
			if isFederated(op) {
				op.Key = op.Key[len(FederationPrefix):]
				parts[i].Ops = append(parts[i].Ops, op)
			}
		}
	}
	return parts
}

func (s *Split) followFederation(txns []*Txn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.follow != nil {
		s.follow(federatedPart(txns))
		return
	}
	for _, txn := range txns {
		s.revision = txn.Revision
		for _, op := range txn.Ops {
			if key, federated := strings.CutPrefix(op.Key, FederationPrefix); federated && !op.Keep {
				s.keep(Record{key, bytes.Clone(op.Value), txn.Revision})
			}
		}
	}
}

func (s *Split) keep(r Record) {
	if s.waiting == nil {
		s.waiting = map[string]Record{}
		close(s.used)
	}
	if s.waiting[r.Key] = r; r.Value == nil {
		delete(s.waiting, r.Key)
	}
}

type federationBackend struct{ split *Split }

func (p federationBackend) Start(load func(Record) error, follow func([]*Txn)) (int64, error) {
	s := p.split
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.waiting {
		if err := load(r); err != nil {
			return 0, err
		}
	}
	s.waiting, s.follow = nil, follow
	return s.revision, nil
}

func (p federationBackend) Commit(ctx context.Context, txn *Txn) error {
	prefixed := &Txn{Ops: slices.Clone(txn.Ops)}
	for i := range prefixed.Ops {
		prefixed.Ops[i].Key = FederationPrefix + txn.Ops[i].Key
	}
	err := p.split.Commit(ctx, prefixed)
	if err == nil {
		txn.Revision = prefixed.Revision
	}
	return err
}

func (p federationBackend) Sync(ctx context.Context) error { return p.split.Sync(ctx) }
func (federationBackend) Close() error                     { return nil }
