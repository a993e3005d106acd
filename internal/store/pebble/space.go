package pebble

import (
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"proa.dev/proa/internal/store"
)

// Writes are refused while the disk has less than reserve free, which leaves Pebble room to finish what
// it has begun. Deletes go on down to lastReserve, since they are how a user makes room.
const reserve, lastReserve = 32 << 20, 4 << 20

// A disk keeps a lack of space from reaching Pebble, which would end the process.
type disk struct {
	files vfs.FS
	dir   string
	log   *slog.Logger
	stuck atomic.Bool // a write has found no space, and waits for some
}

func (d *disk) free() uint64 {
	usage, err := d.files.GetDiskUsage(d.dir)
	if err != nil {
		return reserve // a file system in memory can't say
	}
	return usage.AvailBytes
}

// admit returns why txn may not be written to a disk with that much free, or nil.
func (d *disk) admit(txn *store.Txn, free uint64) error {
	if free >= reserve || free >= lastReserve && !slices.ContainsFunc(txn.Ops, func(op store.Op) bool { return op.Value != nil }) {
		return nil
	}
	return d.full()
}

func (d *disk) full() error {
	return fmt.Errorf("%w: the disk that holds %s is full; writes resume when %d MB are free", store.ErrFull, d.dir, reserve>>20)
}

// awaitSpace holds up all of Pebble's writes, when another program has taken even the reserve.
func (d *disk) awaitSpace() {
	d.stuck.Store(true)
	defer d.stuck.Store(false)
	d.log.Error("the store waits for space", "error", d.full())
	for d.free() < reserve {
		time.Sleep(200 * time.Millisecond)
	}
}
