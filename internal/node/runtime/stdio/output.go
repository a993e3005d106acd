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

// read passes what arrives on f to deliver, until that fails or f ends. Then it closes f.
func (o *outputs) read(f *os.File, deliver func([]byte) error) {
	o.files = append(o.files, f)
	o.readers.Go(func() {
		defer f.Close()
		buffer := make([]byte, 8<<10)
		for {
			n, err := f.Read(buffer)
			if errors.Is(err, os.ErrDeadlineExceeded) {
				drain(f, buffer, deliver)
			}
			if err != nil || deliver(buffer[:n]) != nil {
				return
			}
		}
	})
}

// drain delivers what is already buffered: a slow client must not lose the end of a process's output.
func drain(f *os.File, buffer []byte, deliver func([]byte) error) {
	for total := 0; total < maxBuffered; {
		n := 0
		control(f, func(fd int) { n, _ = unix.Read(fd, buffer) })
		if n <= 0 || deliver(buffer[:n]) != nil {
			return
		}
		total += n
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
