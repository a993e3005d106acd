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
// container gets no SIGPIPE and no end of input, and its output waits in the pipes for the next daemon. The
// runner keeps them open too, for a container that exits meanwhile.
type Container struct {
	id       string
	runner   *oci.Runner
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

// A Place is where a container's streams are, and where they go.
type Place struct {
	ID, Dir, LogPath string
	Runner           *oci.Runner
}

const keptTerminal = "terminal"

// open opens the log, after each stream has mended what a killed daemon left of a write.
func open(at Place, options Options) (*Container, error) {
	c := &Container{id: at.ID, runner: at.Runner, options: options, log: logFile{path: at.LogPath}, ended: make(chan struct{})}
	for i, name := range []string{"stdout", "stderr"} {
		s := &c.streams[i]
		s.name, s.log = name, &c.log
		s.journal, s.unmap = openJournal(filepath.Join(at.Dir, name+".journal"), at.LogPath)
	}
	return c, c.log.reopen()
}

// Start makes a container's streams, and calls run to start its process on them.
func Start(at Place, options Options, run func(oci.Stdio) (terminal *os.File, err error)) (*Container, error) {
	c, err := open(at, options)
	theirs := oci.Stdio{Terminal: options.Terminal}
	if err == nil && !options.Terminal {
		if theirs, err = makePipes(at.Dir, options); err == nil {
			err = c.openPipes(at.Dir)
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
		c.runner.Keep(c.id, keptTerminal, terminal)
		c.collect(terminal, 0)
	}
}

// Resume picks up the streams of a container that an earlier daemon started.
// The Container is usable even if there is an error.
func Resume(at Place, options Options) (*Container, error) {
	c, err := open(at, options)
	for i := range c.streams {
		c.streams[i].resume()
	}
	if !options.Terminal {
		err = errors.Join(err, c.openPipes(at.Dir))
	}
	c.useTerminal(at.Runner.Kept(at.ID, keptTerminal))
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
		c.runner.Keep(c.id, c.streams[i].name, f)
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
	c.outputs.read(f, c.streams[stream].take, func(data []byte) error {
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
		c.streams[i].close()
	}
	c.log.swap(nil)
	closeAll(c.input)
	close(c.ended)
}

// Started reports whether Start has run in dir.
func Started(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, "stdout.journal"))
	return err == nil
}
