//go:build linux && ha

package ha

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// A wire carries connections to etcd, and loses what a network might. It closes nothing, so all its faults are silent.
type wire struct {
	address string
	cut     atomic.Bool // every connection that has traffic meanwhile is lost for good
	trap    atomic.Pointer[trap]
}

// A trap takes the connection of the first request that has a word in it.
type trap struct {
	word    string
	deliver chan struct{} // the request, but nothing after it, goes on once this is closed
	// answered is closed when etcd next sends something.
	answered chan struct{}
}

func newWire(t *testing.T, to string) *wire {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = listener.Close() })
	w := &wire{address: listener.Addr().String()}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			if server, err := net.Dial("tcp", to); err == nil {
				w.carry(client, server)
			}
		}
	}()
	return w
}

func (w *wire) catch(word string) *trap {
	caught := &trap{word: word, deliver: make(chan struct{}), answered: make(chan struct{})}
	w.trap.Store(caught)
	return caught
}

func (w *wire) carry(client, server net.Conn) {
	var lost atomic.Bool
	var answered atomic.Pointer[func()]
	pass := func(to net.Conn, data []byte) {
		if w.cut.Load() {
			lost.Store(true)
		}
		if !lost.Load() {
			_, _ = to.Write(data)
		}
	}
	go each(server, func(data []byte) {
		if tell := answered.Load(); tell != nil && len(data) > 40 { // more than flow control
			(*tell)()
		}
		pass(client, data)
	})
	go each(client, func(data []byte) {
		if caught := w.trap.Load(); caught != nil && bytes.Contains(data, []byte(caught.word)) && w.trap.CompareAndSwap(caught, nil) {
			lost.Store(true)
			<-caught.deliver
			answered.Store(new(sync.OnceFunc(func() { close(caught.answered) })))
			_, _ = server.Write(data)
		}
		pass(server, data)
	})
}

func each(conn net.Conn, handle func([]byte)) {
	for buffer := make([]byte, 64<<10); ; {
		n, err := conn.Read(buffer)
		if err != nil {
			return
		}
		handle(buffer[:n])
	}
}
