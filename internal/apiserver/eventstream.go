package apiserver

import (
	"context"
	"io"
	"net/http"
	"time"

	"golang.org/x/net/websocket"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/streaming/pkg/httpstream/wsstream"

	"proa.dev/proa/internal/apiserver/wire"
)

// An eventStream carries a watch's events. On HTTP it gathers all that are ready into one write,
// since the cost of a write to a client hardly depends on its size.
type eventStream struct {
	media  wire.Media
	out    io.Writer
	push   func() error // sends what out has buffered; nil on a WebSocket
	buffer *[]byte      // nil between bursts, so that an idle watch holds none
	broken bool
}

// streamEvents answers with an event stream, and lets serve write to it until ctx ends or timeout passes.
func (c *call) streamEvents(ctx context.Context, timeout time.Duration, serve func(context.Context, *eventStream)) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	run := func(stream *eventStream, setDeadline func(time.Time) error) {
		// A client that has stopped reading must not hold this goroutine past the watch's end.
		unblocked := make(chan struct{})
		stop := context.AfterFunc(ctx, func() { _ = setDeadline(time.Now().Add(time.Second)); close(unblocked) })
		serve(ctx, stream)
		stream.flush()
		if !stop() {
			<-unblocked
			_ = setDeadline(time.Time{})
		}
	}
	if !wsstream.IsWebSocketRequest(c.r) {
		c.w.Header().Set("Content-Type", c.format.Media.StreamType())
		c.w.WriteHeader(http.StatusOK)
		control := http.NewResponseController(c.w)
		run(&eventStream{media: c.format.Media, out: c.w, push: control.Flush}, control.SetWriteDeadline)
		return
	}
	websocket.Handler(func(conn *websocket.Conn) {
		if c.format.Media == wire.Protobuf {
			conn.PayloadType = websocket.BinaryFrame
		}
		go func() {
			wsstream.IgnoreReceives(conn, 0)
			cancel()
		}()
		run(&eventStream{media: c.format.Media, out: conn}, conn.SetWriteDeadline)
	}).ServeHTTP(c.w, c.r)
}

func (s *eventStream) add(change watch.EventType, kind schema.GroupVersionKind, bare []byte) {
	const enough = 64 << 10
	if s.broken {
		return
	}
	if s.buffer == nil {
		s.buffer = wire.Buffer()
	}
	*s.buffer = s.media.AppendEvent(*s.buffer, change, kind, bare, s.push != nil)
	if s.push == nil || len(*s.buffer) > enough {
		s.write()
	}
}

func (s *eventStream) write() {
	if s.buffer != nil {
		_, err := s.out.Write(*s.buffer)
		wire.Recycle(s.buffer)
		s.buffer, s.broken = nil, err != nil
	}
}

// flush sends all that was added, and reports whether the client is still there.
func (s *eventStream) flush() bool {
	s.write()
	return !s.broken && (s.push == nil || s.push() == nil)
}

func (s *eventStream) fail(err error) {
	status := wire.StatusOf(err)
	if bare, err := s.media.Bare(status); err == nil {
		s.add(watch.Error, status.GroupVersionKind(), bare)
	}
}
