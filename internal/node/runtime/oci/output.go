//go:build linux

package oci

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// Output runs a program on the node with the given input, and returns what it printed and its exit code.
// Its streams are files in memory, so a daemon that it leaves behind can't hold up the answer.
func (r *Runner) Output(ctx context.Context, program string, env []string, input []byte) (stdout, stderr []byte, code int, err error) {
	var streams [3]*os.File
	for i := range streams {
		fd, err := unix.MemfdCreate("stream", unix.MFD_CLOEXEC)
		if err != nil {
			return nil, nil, 0, err
		}
		streams[i] = os.NewFile(uintptr(fd), "stream")
		defer streams[i].Close()
	}
	if _, err := streams[0].WriteAt(input, 0); err != nil {
		return nil, nil, 0, err
	}
	process, err := r.spawn([]string{program}, env, nil, streams[:])
	if err != nil {
		return nil, nil, 0, err
	}
	select {
	case <-process.Done():
	case <-ctx.Done():
		process.Signal(unix.SIGKILL)
		return nil, nil, 0, fmt.Errorf("wait for %s: %w", program, ctx.Err())
	}
	stdout, outErr := io.ReadAll(io.NewSectionReader(streams[1], 0, math.MaxInt32))
	stderr, err = io.ReadAll(io.NewSectionReader(streams[2], 0, math.MaxInt32))
	return stdout, stderr, process.Wait(), errors.Join(outErr, err)
}
