package tunnel

import (
	"errors"
	"net"
	"os"
	"time"

	"github.com/hashicorp/yamux"
)

// A stream behaves as a TCP connection does, where TLS and net/http rely on that.
type stream struct{ net.Conn }

// Read reports a deadline as one that can be lifted. net/http interrupts a read before each upgrade, and TLS would take
// the library's own error for the end of the connection.
func (s stream) Read(data []byte) (int, error) {
	n, err := s.Conn.Read(data)
	if errors.Is(err, yamux.ErrTimeout) {
		err = os.ErrDeadlineExceeded
	}
	return n, err
}

// Close also ends the calls in progress. The library would leave them waiting for the other side.
func (s stream) Close() error {
	return errors.Join(s.SetDeadline(time.Now()), s.Conn.Close())
}
