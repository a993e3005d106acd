//go:build linux

// Package stdio connects processes in containers to their logs and to clients.
package stdio

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"proa.dev/proa/internal/node/runtime/oci"
)

// Options says which streams a container has.
type Options struct {
	Stdin     bool
	StdinOnce bool // its input ends when the first client's does
	Terminal  bool
}

// A Container is the streams of a container's first process.
//
// They are named pipes, and the container holds each open for both reading and writing. So if the daemon dies, the
// container gets no SIGPIPE and no end of input, and its output waits in the pipes for the next daemon.
type Container struct {
	options  Options
	log      logFile
	streams  [2]logStream // standard output and error
	outputs  outputs
	input    *os.File // nil if it takes none
	terminal *os.File
	ended    chan struct{}

	mu      sync.Mutex
	clients []*attachment // replaced, never changed
}

func newContainer(logPath string, options Options) *Container {
	c := &Container{options: options, log: logFile{path: logPath}, ended: make(chan struct{})}
	c.streams = [2]logStream{{name: "stdout", log: &c.log}, {name: "stderr", log: &c.log}}
	return c
}

// Start makes a container's streams in dir, and calls run to start its process on them.
func Start(dir, logPath string, options Options, run func(oci.Stdio) (terminal *os.File, err error)) (*Container, error) {
	c := newContainer(logPath, options)
	theirs := oci.Stdio{Terminal: options.Terminal}
	err := c.log.reopen()
	if err == nil && !options.Terminal {
		if theirs, err = makePipes(dir, options); err == nil {
			err = c.openPipes(dir)
		}
	}
	var terminal *os.File
	if err == nil {
		terminal, err = run(theirs)
	}
	closeAll(theirs.In, theirs.Out, theirs.Err)
	if err != nil {
		c.Close()
		return nil, err
	}
	c.useTerminal(terminal)
	return c, nil
}

func (c *Container) useTerminal(terminal *os.File) {
	if terminal != nil {
		c.terminal, c.input = terminal, terminal
		c.collect(terminal, 0)
	}
}

// Resume picks up the streams of a container that an earlier daemon started.
// The Container is usable even if there is an error.
func Resume(dir, logPath string, options Options, terminal *os.File) (*Container, error) {
	c := newContainer(logPath, options)
	err := c.log.reopen()
	if !options.Terminal {
		err = errors.Join(err, c.openPipes(dir))
	}
	c.useTerminal(terminal)
	return c, err
}

func makePipes(dir string, options Options) (theirs oci.Stdio, err error) {
	pipe := func(name string, mode int) *os.File {
		path := filepath.Join(dir, name)
		// Any user in the container may reopen it as /dev/stdout. The folder keeps the node's users out.
		failure := errors.Join(unix.Mkfifo(path, 0o600), os.Chmod(path, 0o666))
		f, openErr := os.OpenFile(path, mode|unix.O_NONBLOCK, 0)
		if err = errors.Join(err, failure, openErr); openErr == nil {
			control(f, func(fd int) { _ = unix.SetNonblock(fd, false) })
		}
		return f
	}
	theirs.Out, theirs.Err = pipe("stdout", os.O_RDWR), pipe("stderr", os.O_RDWR)
	if options.Stdin && options.StdinOnce {
		theirs.In = pipe("stdin", os.O_RDONLY) // it must see the end
	} else if options.Stdin {
		theirs.In = pipe("stdin", os.O_RDWR)
	}
	return theirs, err
}

func (c *Container) openPipes(dir string) error {
	for i := range c.streams {
		f, err := os.OpenFile(filepath.Join(dir, c.streams[i].name), os.O_RDONLY|unix.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		c.collect(f, i)
	}
	input, err := os.OpenFile(filepath.Join(dir, "stdin"), os.O_WRONLY|unix.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENXIO) { // it has no input, or has closed it
		return nil
	}
	c.input = input
	return err
}

// collect copies one stream to the log and to whoever is attached.
func (c *Container) collect(f *os.File, stream int) {
	c.outputs.read(f, func(data []byte) error {
		c.streams[stream].write(data)
		c.mu.Lock()
		clients := c.clients
		c.mu.Unlock()
		for _, client := range clients {
			client.offer(stream, data)
		}
		return nil
	})
}

// ReopenLog starts a new log file.
func (c *Container) ReopenLog() error { return c.log.reopen() }

// Close follows the end of the process. When it returns, the log is whole.
func (c *Container) Close() {
	c.outputs.finish()
	for i := range c.streams {
		c.streams[i].flush()
	}
	c.log.swap(nil)
	closeAll(c.input)
	close(c.ended)
}

// Started reports whether Start has made pipes in dir.
func Started(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, "stdout"))
	return err == nil
}
