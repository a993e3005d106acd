package server

import (
	"crypto/tls"
	"net"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// maxBatch is how much a connection holds before its writer must wait.
const maxBatch = 256 << 10

// batches has a pool to itself. In one with the answers' buffers, all of those would grow to this size.
var batches = sync.Pool{New: func() any { return new([]byte) }}

// A batchingListener's connections can gather small writes into few system calls. Go's HTTP/2 server
// sends nearly every frame by itself, and each send costs both ends more than answering a get does.
type batchingListener struct{ net.Listener }

func (l batchingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &batchingConn{Conn: conn}
	c.sent.L = &c.mu
	return c, nil
}

// batchHTTP2 turns batching on once a client has said that it speaks HTTP/2. HTTP/1 has no use for
// it, and its streams rely on a write being done when it returns.
func batchHTTP2(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	if c, ok := hello.Conn.(*batchingConn); ok && slices.Contains(hello.SupportedProtos, "h2") {
		c.on.Store(true)
	}
	return nil, nil
}

type batchingConn struct {
	net.Conn
	on atomic.Bool

	mu      sync.Mutex
	sent    sync.Cond
	pending *[]byte // nil when there is nothing
	sending bool
	err     error
}

func (c *batchingConn) Write(data []byte) (int, error) {
	if !c.on.Load() {
		return c.Conn.Write(data)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.err == nil && c.pending != nil && len(*c.pending) >= maxBatch {
		c.sent.Wait()
	}
	if c.err != nil {
		return 0, c.err
	}
	if c.pending == nil {
		c.pending = batches.Get().(*[]byte)
	}
	*c.pending = append(*c.pending, data...)
	if !c.sending {
		c.sending = true
		go c.send()
	}
	return len(data), nil
}

// send waits for no timer: only for the goroutines that can run now, and may have more to add.
func (c *batchingConn) send() {
	for {
		runtime.Gosched()
		c.mu.Lock()
		batch := c.pending
		c.pending, c.sending = nil, batch != nil
		c.sent.Broadcast()
		c.mu.Unlock()
		if batch == nil {
			return
		}
		if _, err := c.Conn.Write(*batch); err != nil {
			c.mu.Lock()
			c.err = err
			c.mu.Unlock()
			_ = c.Conn.Close() // so that the reader notices too
		}
		*batch = (*batch)[:0]
		batches.Put(batch)
	}
}

// lastWords is how long a closing connection has to send what it holds.
const lastWords = time.Second

// SetWriteDeadline spares what has already been accepted. TLS closes by setting a deadline of now.
func (c *batchingConn) SetWriteDeadline(t time.Time) error {
	if soonest := time.Now().Add(lastWords); c.on.Load() && !t.IsZero() && t.Before(soonest) {
		t = soonest
	}
	return c.Conn.SetWriteDeadline(t)
}

func (c *batchingConn) Close() error {
	_ = c.SetWriteDeadline(time.Now())
	c.mu.Lock()
	for c.sending {
		c.sent.Wait()
	}
	c.mu.Unlock()
	return c.Conn.Close()
}
