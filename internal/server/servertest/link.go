package servertest

import (
	"context"
	"io"
	"net"
	"sync"
	"testing"
)

// A Link relays connections from a loopback port to a server, unless it is cut.
type Link struct {
	listener net.Listener
	target   string
	relays   sync.WaitGroup

	mu     sync.Mutex
	silent bool
	cut    bool
	era    context.Context // ends, with its connections, at each change
	end    context.CancelFunc
}

// NewLink returns a link to host:port, which lasts until the test ends.
func NewLink(t testing.TB, target string) *Link {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	l := &Link{listener: listener, target: target}
	l.era, l.end = context.WithCancel(context.Background())
	l.relays.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			l.relays.Go(func() { l.relay(conn) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		l.Cut()
		l.relays.Wait()
	})
	return l
}

// Address returns the host:port to connect to.
func (l *Link) Address() string { return l.listener.Addr().String() }

// Cut ends all connections, and each new one at once.
func (l *Link) Cut() { l.set(true, false) }

// Stall ends all connections, and leaves new ones unanswered.
func (l *Link) Stall() { l.set(true, true) }

// Restore undoes Cut and Stall.
func (l *Link) Restore() { l.set(false, false) }

func (l *Link) set(cut, silent bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.end()
	l.cut, l.silent = cut, silent
	l.era, l.end = context.WithCancel(context.Background())
}

func (l *Link) relay(client net.Conn) {
	defer client.Close()
	l.mu.Lock()
	era, cut, silent := l.era, l.cut, l.silent
	l.mu.Unlock()
	if silent {
		<-era.Done()
	}
	if cut {
		return
	}
	server, err := net.Dial("tcp", l.target)
	if err != nil {
		return
	}
	hangUp := func() { _, _ = client.Close(), server.Close() }
	defer context.AfterFunc(era, hangUp)()
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		hangUp()
	}
	l.relays.Go(func() { pass(server, client) })
	pass(client, server)
}
