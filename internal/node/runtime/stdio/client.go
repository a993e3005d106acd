//go:build linux

package stdio

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/cri-streaming/pkg/streaming/remotecommand"

	"proa.dev/proa/internal/node/runtime/oci"
)

// A Client is the far end of an attach or an exec. Streams that it did not ask for are nil.
type Client struct {
	In       io.Reader
	Out, Err io.Writer
	Terminal bool
	Sizes    <-chan remotecommand.TerminalSize
	// KillWhenDone kills an exec's process if the client stops waiting for it, so that hung probes don't pile up.
	KillWhenDone bool
}

// stall is how long a client that has stopped reading may hold up a container's output.
const stall = 10 * time.Second

type attachment struct {
	chunks chan chunk
	ctx    context.Context
	drop   context.CancelCauseFunc
}

type chunk struct {
	stream int
	data   []byte
}

func (a *attachment) offer(stream int, data []byte) {
	select {
	case a.chunks <- chunk{stream, data}:
	case <-a.ctx.Done():
	case <-time.After(stall):
		a.drop(errStalled)
	}
}

var errStalled = errors.New("detached, because the client stopped reading the container's output")

// Attach joins a client to the container until either ends. The end of the client's input detaches it too, unless
// that is also the end of the container's input, whose answer the client then waits for.
func (c *Container) Attach(ctx context.Context, client Client) error {
	a := &attachment{chunks: make(chan chunk, 16)}
	a.ctx, a.drop = context.WithCancelCause(ctx)
	defer a.drop(nil)
	c.setClients(func(clients []*attachment) []*attachment { return append(clients, a) })
	defer c.setClients(func(clients []*attachment) []*attachment {
		return slices.DeleteFunc(clients, func(other *attachment) bool { return other == a })
	})
	go followSize(c.terminal, client.Sizes)
	if client.In != nil && c.options.Stdin && c.input != nil {
		go func() {
			_, err := io.Copy(c.input, client.In)
			if c.options.StdinOnce && c.terminal == nil {
				c.input.Close()
			} else if err == nil {
				a.drop(nil)
			}
		}()
	}
	for ended := false; !ended || len(a.chunks) > 0; {
		select {
		case next := <-a.chunks:
			if err := deliverTo([]io.Writer{client.Out, client.Err}[next.stream])(next.data); err != nil {
				return err
			}
		case <-c.ended:
			ended = true
		case <-a.ctx.Done():
			ended = true
		}
	}
	if err := context.Cause(a.ctx); errors.Is(err, errStalled) {
		return err
	}
	return nil
}

func (c *Container) setClients(change func([]*attachment) []*attachment) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clients = change(slices.Clone(c.clients))
}

func deliverTo(w io.Writer) func([]byte) error {
	return func(data []byte) (err error) {
		if w != nil {
			_, err = w.Write(data)
		}
		return err
	}
}

// Exec joins a client to the process that run starts, and returns its exit code.
//
// When ctx ends, the client has gone: as with ssh, the process loses its streams and may carry on without them.
func Exec(ctx context.Context, client Client, run func(oci.Stdio) (*oci.Process, *os.File, error)) (int, error) {
	theirs, ours, err := execPipes(client)
	var process *oci.Process
	var terminal *os.File
	if err == nil {
		process, terminal, err = run(theirs)
	}
	closeAll(theirs.In, theirs.Out, theirs.Err)
	defer closeAll(ours.In, ours.Out, ours.Err, terminal)
	if err != nil {
		return 0, err
	}
	var out outputs
	if terminal != nil {
		ours.In, ours.Out = terminal, terminal
	} else {
		out.read(ours.Err, takeInto(make([]byte, chunkSize)), deliverTo(client.Err))
	}
	out.read(ours.Out, takeInto(make([]byte, chunkSize)), deliverTo(client.Out))
	go followSize(terminal, client.Sizes)
	if client.In != nil {
		go func() {
			if _, _ = io.Copy(ours.In, client.In); terminal == nil {
				ours.In.Close()
			}
		}()
	}
	select {
	case <-process.Done():
		out.finish()
		return process.Wait(), nil
	case <-ctx.Done():
		if client.KillWhenDone {
			process.SignalGroup(unix.SIGKILL)
		}
		return 0, ctx.Err()
	}
}

func execPipes(client Client) (theirs, ours oci.Stdio, err error) {
	if client.Terminal {
		return oci.Stdio{Terminal: true}, ours, nil
	}
	pipe := func() (r, w *os.File) {
		r, w, pipeErr := os.Pipe()
		if err = errors.Join(err, pipeErr); pipeErr == nil {
			err = errors.Join(err, r.Chmod(0o666)) // any user may reopen it as /dev/stdout
		}
		return r, w
	}
	ours.Out, theirs.Out = pipe()
	ours.Err, theirs.Err = pipe()
	if client.In != nil {
		theirs.In, ours.In = pipe()
	}
	return theirs, ours, err
}
