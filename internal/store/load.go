package store

import (
	"bytes"
	"fmt"
	"runtime"
	"sync"

	"golang.org/x/sync/errgroup"
)

// A loader fills the first snapshot. Decoding is most of a large cluster's start, so every core takes runs of records.
type loader struct {
	run      []Record
	decoding errgroup.Group

	mu   sync.Mutex
	into *Snapshot
}

const runLength = 512

func newLoader(into *Snapshot) *loader {
	l := &loader{into: into}
	l.decoding.SetLimit(runtime.GOMAXPROCS(0))
	return l
}

func (l *loader) add(r Record) error {
	r.Value = bytes.Clone(r.Value)
	if l.run = append(l.run, r); len(l.run) == runLength {
		l.handOver()
	}
	return nil
}

func (l *loader) finish() error {
	l.handOver()
	return l.decoding.Wait()
}

func (l *loader) handOver() {
	run := l.run
	l.run = nil
	l.decoding.Go(func() error {
		part := newSnapshot(l.into.schema) // in which each object finds a neighbour to share with
		for _, r := range run {
			item, err := part.decodeItem(r.Key, r.Value)
			if err != nil {
				return err
			}
			item.setRevision(r.Revision)
			part.items.Set(item.path, item)
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, item := range part.items.Values() {
			l.into.replace(nil, item, item.Revision)
		}
		return nil
	})
}

// decodeItem returns the item for a stored value, which shares what it can with one that s holds.
func (s *Snapshot) decodeItem(path string, value []byte) (*Item, error) {
	key := ParseKey(path)
	obj, err := s.schema.decode(key.Resource, value)
	if err != nil {
		return nil, fmt.Errorf("decode the stored object %s: %w", path, err)
	}
	if value[0] == protobufValue {
		obj = s.shared(key, path, obj)
	}
	return s.schema.newItem(path, obj, len(value)), nil
}
