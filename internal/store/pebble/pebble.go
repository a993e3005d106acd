// Package pebble is the store's embedded back end.
//
// In format 1, the key "o"+path holds an object's revision (8 bytes, big-endian) and then its value.
// The key "revision" holds the last revision given out, which deletes would otherwise lose.
package pebble

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"proa.dev/proa/internal/store"
)

const (
	objectPrefix = "o"
	revisionKey  = "revision"
	// firstRevision is not 0, which in a request means "any revision".
	firstRevision = 1
)

// A Backend keeps a store in one folder, which it locks.
type Backend struct {
	dir  string
	db   *pebble.DB
	disk *disk
	lock io.Closer

	closing   sync.RWMutex // read-held to queue a commit, so that Close leaves none unanswered
	closed    bool
	queue     chan *commit
	committer sync.WaitGroup

	// Only the committer touches these once it runs.
	revision  int64
	revisions map[string]int64 // by key, so that checking a condition reads no disk
}

// Open opens the store in dir, or makes an empty one.
func Open(dir string, log *slog.Logger) (*Backend, error) { return OpenOn(vfs.Default, dir, log) }

// OpenOn is Open on another file system: one in memory, or one that simulates a crash.
func OpenOn(fs vfs.FS, dir string, log *slog.Logger) (*Backend, error) {
	lock, isNew, err := claimFolder(fs, dir)
	if err != nil {
		return nil, err
	}
	disk := &disk{files: fs, dir: dir, log: log}
	if err = checkEmbedded(fs, dir); err == nil && isNew {
		err = fs.MkdirAll(fs.PathJoin(dir, "db"), 0o700) // it holds Secrets, and dir may be open to all
	}
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	db, err := pebble.Open(fs.PathJoin(dir, "db"), &pebble.Options{
		FS:                 vfs.OnDiskFull(orderedFS{fs}, disk.awaitSpace),
		Logger:             logger{log},
		EventListener:      reportDamage(log),
		FormatMajorVersion: pebble.FormatValueSeparation,
		ErrorIfNotExists:   !isNew,  // a folder that has lost its files is not an empty cluster
		CacheSize:          1 << 20, // reads are served from the store's memory
		MemTableSize:       4 << 20, // the logs and the overlapping files are each a few times this
		// Overlapping files slow only the one scan at start-up, while compactions take CPU from writes.
		L0CompactionThreshold: 8,
		L0StopWritesThreshold: 64,
	})
	if err == nil && isNew {
		if err = writeFormat(fs, dir); err != nil {
			err = errors.Join(err, db.Close())
		}
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open the store in %s: %w", dir, nameDamage(cmp.Or(checkOptions(fs, dir), err))), lock.Close())
	}
	return &Backend{dir: dir, db: db, disk: disk, lock: lock, queue: make(chan *commit, maxGroup), revisions: map[string]int64{}}, nil
}

// Start implements store.Backend.
func (b *Backend) Start(load func(store.Record) error, follow func([]*store.Txn)) (int64, error) {
	revision, err := scan(b.db, func(r store.Record) error {
		b.revisions[r.Key] = r.Revision
		return load(r)
	})
	if err != nil {
		return 0, fmt.Errorf("read the store in %s: %w", b.dir, nameDamage(err))
	}
	b.revision = revision
	b.committer.Go(func() { b.commitGroups(follow) })
	return revision, nil
}

// scan passes load every record, and returns the last revision given out. An iterator sees one instant.
func scan(db *pebble.DB, load func(store.Record) error) (last int64, err error) {
	records, err := db.NewIter(nil)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, records.Close()) }()
	last = firstRevision
	for records.First(); records.Valid(); records.Next() {
		key := string(records.Key())
		value, err := records.ValueAndErr()
		if err != nil {
			return 0, err
		}
		if len(value) < 8 {
			return 0, fmt.Errorf("the value of %q is cut short", key)
		}
		revision := int64(binary.BigEndian.Uint64(value))
		if key == revisionKey {
			last = revision
			continue
		}
		if err := load(store.Record{Key: key[len(objectPrefix):], Value: value[8:], Revision: revision}); err != nil {
			return 0, err
		}
	}
	return last, nil
}

// Sync implements store.Backend. This process is the only writer, so it is always up to date.
func (b *Backend) Sync(context.Context) error { return nil }

// Compact rewrites the files without the values that have been replaced or deleted.
func (b *Backend) Compact(ctx context.Context) error {
	return b.db.Compact(ctx, []byte(objectPrefix), []byte(revisionKey+"\x00"), false)
}

// Close finishes the commits that are queued, and releases the folder.
func (b *Backend) Close() error {
	if b.disk.stuck.Load() {
		return b.disk.full() // closing would wait for ever, and all that was acknowledged is on disk
	}
	b.closing.Lock()
	defer b.closing.Unlock()
	if b.closed {
		return nil
	}
	b.closed = true
	close(b.queue)
	b.committer.Wait()
	var flushed error
	if b.disk.free() >= reserve {
		flushed = b.db.Flush() // damage to the end of the log would pass for a write that a crash cut short
	}
	return errors.Join(flushed, b.db.Close(), b.lock.Close())
}

type logger struct{ *slog.Logger }

func (l logger) Infof(format string, args ...any)  { l.Debug(fmt.Sprintf(format, args...)) }
func (l logger) Errorf(format string, args ...any) { l.Error(fmt.Sprintf(format, args...)) }
func (l logger) Fatalf(format string, args ...any) { panic("store: " + fmt.Sprintf(format, args...)) }
