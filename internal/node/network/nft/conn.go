//go:build linux

package nft

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// tablePrefix starts the name of each of our tables.
const tablePrefix = "proa-"

// maxBuffer bounds one transaction and its answers. It is a limit, not an allocation.
const maxBuffer = 256 << 20

// Conn is a process's connection to nftables. It is safe for concurrent use.
type Conn struct {
	log    *slog.Logger
	events *netlink.Conn // tells of other programs' changes
	stop   context.CancelFunc
	done   chan struct{}

	mu     sync.Mutex
	tx     *nftables.Conn // nil until needed
	tables map[string]*Table
}

// Open connects to nftables, and until Close puts back whatever another program changes in the connection's tables.
func Open(log *slog.Logger) (*Conn, error) {
	events, err := netlink.Dial(unix.NETLINK_NETFILTER, &netlink.Config{Groups: 1 << (unix.NFNLGRP_NFTABLES - 1)})
	if err != nil {
		return nil, fmt.Errorf("connect to nftables: %w; this needs root, and a kernel with nf_tables", err)
	}
	if err := events.SetReadBuffer(maxBuffer / 8); err != nil {
		return nil, errors.Join(fmt.Errorf("connect to nftables: %w", err), events.Close())
	}
	ctx, stop := context.WithCancel(context.Background())
	c := &Conn{log: log, events: events, stop: stop, done: make(chan struct{}), tables: map[string]*Table{}}
	go c.guard(ctx)
	return c, nil
}

// Close leaves the tables in force.
func (c *Conn) Close() error {
	c.stop()
	err := c.events.Close()
	<-c.done
	c.mu.Lock()
	defer c.mu.Unlock()
	return errors.Join(err, c.hangUp())
}

// Table returns an empty description of the table proa-<name>. If onRestore is
// not nil, it is called each time that the table has been put back.
func (c *Conn) Table(name string, onRestore func()) *Table {
	t := &Table{conn: c, name: tablePrefix + name, onRestore: onRestore, halves: map[Family]*half{}}
	for _, f := range []Family{IPv4, IPv6} {
		t.halves[f] = &half{
			table: &nftables.Table{Name: t.name, Family: nftables.TableFamily(f)},
			parts: map[string]part{}, setDefs: map[string]Set{}, chainDefs: map[string]Chain{}, edited: map[string]bool{},
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tables[t.name] = t
	return t
}

func (c *Conn) transact(queue func(*nftables.Conn) error) (err error) {
	if c.tx == nil {
		if c.tx, err = nftables.New(nftables.AsLasting(), nftables.WithSockOptions(c.adopt)); err != nil {
			return err
		}
	}
	if err = queue(c.tx); err == nil {
		err = c.tx.Flush()
	}
	if err != nil {
		// The kernel reports each message that failed, and may have more to say.
		// The first is the cause; a new socket is rid of the rest.
		cause, _, _ := strings.Cut(err.Error(), "\n")
		return errors.Join(errors.New(cause), c.hangUp())
	}
	return nil
}

func (c *Conn) hangUp() error {
	tx := c.tx
	if c.tx = nil; tx == nil {
		return nil
	}
	return tx.CloseLasting()
}

// adopt readies a socket for large transactions, and has the kernel keep their echoes out of c.events.
func (c *Conn) adopt(socket *netlink.Conn) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	var self unix.Sockaddr
	if controlErr := raw.Control(func(fd uintptr) { self, err = unix.Getsockname(int(fd)) }); controlErr != nil || err != nil {
		return errors.Join(controlErr, err)
	}
	const senderOffset = 12 // in a netlink header
	filter, err := bpf.Assemble([]bpf.Instruction{
		bpf.LoadAbsolute{Off: senderOffset, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: binary.BigEndian.Uint32(word(self.(*unix.SockaddrNetlink).Pid)), SkipTrue: 1},
		bpf.RetConstant{Val: 1<<32 - 1},
		bpf.RetConstant{Val: 0},
	})
	if err != nil {
		return err
	}
	return errors.Join(c.events.SetBPF(filter), socket.SetWriteBuffer(maxBuffer), socket.SetReadBuffer(maxBuffer))
}

// guard restores each table that another program's transaction touched.
func (c *Conn) guard(ctx context.Context) {
	defer close(c.done)
	touched := map[string]bool{}
	for {
		messages, err := c.events.Receive()
		if ctx.Err() != nil {
			return
		}
		if err != nil { // events were lost
			c.restore(ctx, func(string) bool { return true })
		}
		for _, m := range messages {
			if m.Header.Type&0xff != unix.NFT_MSG_NEWGEN { // which ends each transaction
				touched[tableOf(m)] = true
				continue
			}
			c.restore(ctx, func(name string) bool { return touched[name] })
			clear(touched)
		}
	}
}

// tableOf relies on every kind of event naming its table in its first attribute.
func tableOf(m netlink.Message) string {
	const familyHeader = 4
	attrs, err := netlink.NewAttributeDecoder(m.Data[min(familyHeader, len(m.Data)):])
	if err != nil || !attrs.Next() {
		return ""
	}
	return attrs.String()
}

func (c *Conn) restore(ctx context.Context, touched func(table string) bool) {
	// The pause keeps a fight with another program from taking a whole core.
	pause := 100 * time.Millisecond
	for tables := c.distrust(touched); len(tables) > 0; pause = min(2*pause, 10*time.Second) {
		var failed []*Table
		for _, t := range tables {
			c.log.Warn("another program changed our nftables rules; restoring them", "table", t.name)
			if err := t.Commit(); err != nil {
				c.log.Error("cannot restore nftables rules", "error", err)
				failed = append(failed, t)
			} else if t.onRestore != nil {
				t.onRestore()
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
			tables = failed
		}
	}
}

// distrust marks the touched tables for rewriting, and returns them. It skips
// those not yet committed, whose owners may still be learning what to put there.
func (c *Conn) distrust(touched func(table string) bool) (tables []*Table) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, t := range c.tables {
		if touched(name) && t.halves[IPv4].known {
			t.halves[IPv4].known, t.halves[IPv6].known = false, false
			tables = append(tables, t)
		}
	}
	return tables
}

// Remove deletes the tables of these names, whichever Conn made them.
func Remove(names ...string) error {
	var tx nftables.Conn
	tables, err := tx.ListTables()
	if err != nil {
		return fmt.Errorf("list nftables tables: %w", err)
	}
	for _, t := range tables {
		if name, ours := strings.CutPrefix(t.Name, tablePrefix); ours && slices.Contains(names, name) {
			tx.DelTable(t)
		}
	}
	return tx.Flush()
}
