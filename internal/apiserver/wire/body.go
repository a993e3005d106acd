package wire

import (
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"github.com/klauspost/compress/gzip"
)

// chunk is how much of a body is gathered before any is sent. As in stock, only a longer body is compressed.
const chunk = 128 << 10

var (
	buffers = sync.Pool{New: func() any { return new([]byte) }}
	zippers = sync.Pool{New: func() any {
		zipper, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed)
		return zipper
	}}
)

// Buffer lends an empty buffer, to give back with Recycle.
func Buffer() *[]byte { return buffers.Get().(*[]byte) }

// Recycle takes a buffer back, unless keeping it would hold much memory.
func Recycle(b *[]byte) {
	if *b = (*b)[:0]; cap(*b) <= 4*chunk {
		buffers.Put(b)
	}
}

// A Body is a response being written. Until it has Started, the handler can still answer with an error.
type Body struct {
	w      http.ResponseWriter
	r      *http.Request
	code   int
	buffer *[]byte
	out    io.Writer
	zipper *gzip.Writer
}

// NewBody begins a response.
func NewBody(w http.ResponseWriter, r *http.Request, code int, f Format) *Body {
	w.Header()["Content-Type"] = []string{f.ContentType()}
	return &Body{w: w, r: r, code: code, buffer: Buffer()}
}

// Started reports whether the client has been sent anything.
func (b *Body) Started() bool { return b.out != nil }

// Append adds to the body. A client that has gone is noticed through the request's context.
func (b *Body) Append(data []byte) {
	if *b.buffer = append(*b.buffer, data...); len(*b.buffer) >= chunk {
		b.flush()
	}
}

func (b *Body) flush() {
	if b.out == nil {
		b.out = b.w
		if len(*b.buffer) >= chunk && strings.Contains(b.r.Header.Get("Accept-Encoding"), "gzip") {
			b.w.Header().Set("Content-Encoding", "gzip")
			b.w.Header().Add("Vary", "Accept-Encoding")
			b.zipper = zippers.Get().(*gzip.Writer)
			b.zipper.Reset(b.w)
			b.out = b.zipper
		}
		b.w.WriteHeader(b.code)
	}
	_, _ = b.out.Write(*b.buffer)
	*b.buffer = (*b.buffer)[:0]
}

// Close sends the rest.
func (b *Body) Close() {
	if b.out == nil && len(*b.buffer) < chunk {
		b.w.Header()["Content-Length"] = []string{strconv.Itoa(len(*b.buffer))}
	}
	b.flush()
	Recycle(b.buffer)
	if b.zipper != nil {
		_ = b.zipper.Close()
		b.zipper.Reset(nil)
		zippers.Put(b.zipper)
	}
}
