//go:build linux

package stdio

import (
	"bytes"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A journal holds the output that has left a container's pipe and is not yet in its log. It is a mapped file, which
// the kernel reads the pipe into, so a daemon killed at any instruction leaves each byte in exactly one place.
//
// The output is at the start of the active half, and zeros follow it. Only trailing zeros of its own can be lost.
type journal struct {
	active, next atomic.Uint32 // they differ while records are being written
	from, to     atomic.Int64  // the log's size before and after that write
	halves       [2][maxRecord + chunkSize]byte
}

// openJournal maps the journal at path, and settles the write to the log that a killed daemon left under way.
// Without room for the file, it returns a journal that ends with this process.
func openJournal(path, log string) (j *journal, unmap func()) {
	const size = unsafe.Sizeof(journal{})
	f, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err == nil {
		defer f.Close()
		err = unix.Fallocate(int(f.Fd()), 0, 0, int64(size)) // or a full disk would be a fault
	}
	var mapped []byte
	if err == nil {
		mapped, err = unix.Mmap(int(f.Fd()), 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		return new(journal), func() {}
	}
	j = (*journal)(unsafe.Pointer(&mapped[0]))
	j.settle(log)
	return j, func() { _ = unix.Munmap(mapped) }
}

func (j *journal) settle(log string) {
	if info, err := os.Stat(log); err == nil && j.active.Load() != j.next.Load() {
		if info.Size() >= j.to.Load() {
			j.active.Store(j.next.Load())
		} else if info.Size() > j.from.Load() {
			_ = os.Truncate(log, j.from.Load()) // at worst, a part is there twice
		}
	}
	j.next.Store(j.active.Load())
	clear(bytes.TrimRight(j.spare(), "\x00"))
}

func (j *journal) buffer() []byte { return j.halves[j.active.Load()&1][:] }
func (j *journal) spare() []byte  { return j.halves[^j.active.Load()&1][:] }

// unlogged is how much output the last daemon left in the buffer.
func (j *journal) unlogged() int { return len(bytes.TrimRight(j.buffer(), "\x00")) }

// advance replaces the buffer's first held bytes with rest, as write takes the log from one size to another.
func (j *journal) advance(held int, rest []byte, from, to int64, write func()) {
	copy(j.spare(), rest)
	j.from.Store(from)
	j.to.Store(to)
	j.next.Store(j.active.Load() ^ 1)
	write()
	j.active.Store(j.next.Load())
	clear(j.spare()[:held])
}
