package pebble

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"log/slog"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"proa.dev/proa/internal/store"
)

// Lock keeps servers out of a folder that holds a store. It fails with fs.ErrNotExist if there is none, and with
// ErrInUse if a server runs.
func Lock(dir string) (io.Closer, error) {
	if err := checkFormat(vfs.Default, dir); err != nil {
		return nil, err
	}
	if _, err := vfs.Default.Stat(vfs.Default.PathJoin(dir, "lock")); err != nil { // others have files named format too
		return nil, err
	}
	lock, _, err := claimFolder(vfs.Default, dir)
	return lock, err
}

// Dump passes visit every record as it is on disk, and as it was at one instant. Writes go on meanwhile.
func (b *Backend) Dump(visit func(store.Record) error) error {
	b.closing.RLock()
	defer b.closing.RUnlock()
	if b.closed {
		return store.ErrClosed
	}
	_, err := scan(b.db, visit)
	return err
}

// DumpFolder is Dump for a folder that the caller has locked. It changes nothing there.
func DumpFolder(dir string, visit func(store.Record) error) error {
	if err := checkEmbedded(vfs.Default, dir); err != nil {
		return err
	}
	quiet := slog.New(slog.DiscardHandler)
	db, err := pebble.Open(vfs.Default.PathJoin(dir, "db"), &pebble.Options{ReadOnly: true, Logger: logger{quiet}, EventListener: reportDamage(quiet)})
	if err != nil {
		return fmt.Errorf("open the store in %s: %w", dir, err)
	}
	_, err = scan(db, visit)
	return errors.Join(nameDamage(err), db.Close())
}

// Create makes a store of these records in a new folder. Its first write will get the revision after the one given.
func Create(dir string, revision int64, records iter.Seq2[store.Record, error]) (err error) {
	b, err := Open(dir, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	for record, err := range records {
		if err == nil {
			value := append(binary.BigEndian.AppendUint64(nil, uint64(record.Revision)), record.Value...)
			err = b.db.Set([]byte(objectPrefix+record.Key), value, pebble.NoSync)
		}
		if err != nil {
			return err
		}
	}
	return b.db.Set([]byte(revisionKey), binary.BigEndian.AppendUint64(nil, uint64(revision)), pebble.Sync)
}
