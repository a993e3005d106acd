//go:build linux

package stdio

import (
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/cri-streaming/pkg/streaming/remotecommand"
)

// stragglers is how long output is read after its process has ended. A child left in the background may keep a pipe
// open for ever.
const stragglers = time.Second

// maxBuffered is more than a pipe or terminal holds.
const maxBuffered = 1 << 20

// outputs reads the pipes or terminal of one process.
type outputs struct {
	files   []*os.File
	readers sync.WaitGroup
}

// chunkSize is the most that one read takes.
const chunkSize = 8 << 10

// A taker reads what a descriptor holds now, without waiting. At its end it returns nothing and no error.
type taker func(fd int) ([]byte, error)

func takeInto(buffer []byte) taker {
	return func(fd int) ([]byte, error) {
		for {
			if n, err := unix.Read(fd, buffer); !errors.Is(err, unix.EINTR) {
				return buffer[:max(n, 0)], err
			}
		}
	}
}

// read passes what arrives on f to deliver, until that fails or f ends. Then it closes f.
func (o *outputs) read(f *os.File, take taker, deliver func([]byte) error) {
	o.files = append(o.files, f)
	o.readers.Go(func() {
		defer f.Close()
		conn, err := f.SyscallConn()
		for err == nil {
			var data []byte
			err = conn.Read(func(fd uintptr) bool {
				var failure error
				data, failure = take(int(fd))
				return !errors.Is(failure, unix.EAGAIN)
			})
			if errors.Is(err, os.ErrDeadlineExceeded) {
				drain(f, take, deliver)
			}
			if len(data) == 0 || deliver(data) != nil {
				return
			}
		}
	})
}

// drain delivers what is already buffered: a slow client must not lose the end of a process's output.
func drain(f *os.File, take taker, deliver func([]byte) error) {
	for total := 0; total < maxBuffered; {
		var data []byte
		control(f, func(fd int) { data, _ = take(fd) })
		if len(data) == 0 || deliver(data) != nil {
			return
		}
		total += len(data)
	}
}

// finish returns when all that the ended process wrote has been delivered.
func (o *outputs) finish() {
	for _, f := range o.files {
		_ = f.SetReadDeadline(time.Now().Add(stragglers))
	}
	o.readers.Wait()
}

// control reaches f's descriptor without making it blocking, as Fd would.
func control(f *os.File, do func(fd int)) {
	if conn, err := f.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { do(int(fd)) })
	}
}

// followSize resizes a terminal until the client leaves. With no terminal it only keeps the client from blocking.
func followSize(terminal *os.File, sizes <-chan remotecommand.TerminalSize) {
	if sizes == nil {
		return
	}
	for size := range sizes {
		if terminal != nil {
			control(terminal, func(fd int) {
				_ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: size.Height, Col: size.Width})
			})
		}
	}
}

func closeAll(files ...*os.File) {
	for _, f := range files {
		if f != nil {
			f.Close()
		}
	}
}
