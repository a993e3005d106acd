//go:build linux

package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"syscall"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/cri-streaming/pkg/streaming/remotecommand"
	utilexec "k8s.io/utils/exec"

	"proa.dev/proa/internal/node/runtime/mounts"
	"proa.dev/proa/internal/node/runtime/oci"
	"proa.dev/proa/internal/node/runtime/spec"
	"proa.dev/proa/internal/node/runtime/stdio"
)

func (s *service) exec(ctx context.Context, id string, command []string, client stdio.Client) (int, error) {
	c, err := s.running(id)
	if err != nil {
		return 0, err
	}
	if len(command) == 0 {
		return 0, invalid("no command to run")
	}
	if err := spec.CheckCommand(command); err != nil {
		return 0, invalid("%v", err)
	}
	return stdio.Exec(ctx, client, func(files oci.Stdio) (*oci.Process, *os.File, error) {
		return s.runner.Exec(c.id, c.runDir, command, files)
	})
}

// ExecSync runs a probe or a hook.
func (s *service) ExecSync(ctx context.Context, req *cri.ExecSyncRequest) (*cri.ExecSyncResponse, error) {
	if req.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, seconds(req.Timeout))
		defer cancel()
	}
	var stdout, stderr firstBytes
	code, err := s.exec(ctx, req.ContainerId, req.Cmd, stdio.Client{Out: &stdout, Err: &stderr, KillWhenDone: true})
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, status.Errorf(codes.DeadlineExceeded, "command %q timed out", req.Cmd)
	} else if err != nil {
		return nil, err
	}
	return &cri.ExecSyncResponse{Stdout: stdout, Stderr: stderr, ExitCode: int32(code)}, nil
}

// firstBytes keeps the start of a stream: two of them must fit in the 16 MB message that CRI clients accept.
type firstBytes []byte

func (b *firstBytes) Write(data []byte) (int, error) {
	const limit = 8<<20 - 1<<10
	*b = append(*b, data[:min(len(data), limit-len(*b))]...)
	return len(data), nil
}

// A streamer does what a client of the streaming server asked for, once it has connected.
type streamer struct{ *service }

func (s streamer) Exec(ctx context.Context, id string, command []string, in io.Reader, out, errOut io.WriteCloser, tty bool, sizes <-chan remotecommand.TerminalSize) error {
	code, err := s.exec(ctx, id, command, stdio.Client{In: in, Out: out, Err: errOut, Terminal: tty, Sizes: sizes})
	if errors.Is(err, context.Canceled) { // the client has hung up, which is no fault to log
		code, err = 128+int(syscall.SIGHUP), nil
	}
	if err == nil && code != 0 {
		return utilexec.CodeExitError{Err: fmt.Errorf("command exited with %d", code), Code: code}
	}
	return err
}

func (s streamer) Attach(ctx context.Context, id string, in io.Reader, out, errOut io.WriteCloser, _ bool, sizes <-chan remotecommand.TerminalSize) error {
	c, err := s.running(id)
	if err != nil {
		return err
	}
	return c.streams.Attach(ctx, stdio.Client{In: in, Out: out, Err: errOut, Sizes: sizes})
}

// PortForward connects from inside the pod, so that it reaches what listens only on the pod's loopback.
func (s streamer) PortForward(ctx context.Context, id string, port int32, stream io.ReadWriteCloser) error {
	defer stream.Close()
	p, err := s.pod(id)
	if err != nil {
		return err
	}
	conn, err := p.dial(ctx, port)
	if err != nil {
		return fmt.Errorf("connect to port %d in the pod: %w", port, err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	go func() {
		_, _ = io.Copy(conn, stream)
		_ = conn.CloseWrite() // the answer may be yet to come
	}()
	if _, err := io.Copy(stream, conn); ctx.Err() == nil && !errors.Is(err, syscall.ECONNRESET) {
		return err // which makes kubectl give up every connection, so a mere reset is not reported
	}
	return nil
}

func (p *pod) dial(ctx context.Context, port int32) (*net.TCPConn, error) {
	var namespaces []string
	if !p.hostNetwork() {
		namespaces = []string{p.mounts.Path(netNS)}
	}
	var conn net.Conn
	err := mounts.InNamespaces(namespaces, func() (first error) {
		// Given a name, the dialer would try its addresses on other threads, outside the pod.
		for _, loopback := range []string{"127.0.0.1", "::1"} {
			var err error
			if conn, err = new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(loopback, strconv.Itoa(int(port)))); err == nil {
				return nil
			}
			first = cmp.Or(first, err)
		}
		return first
	})
	if err != nil {
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}
