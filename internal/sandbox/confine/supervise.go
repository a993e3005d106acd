//go:build linux

package confine

import (
	"fmt"
	"os"
	"os/signal"

	"golang.org/x/sys/unix"
)

// Self is a path to this program that works even after its file is replaced, removed or hidden by a mount.
const Self = "/proc/self/exe"

// An Exit says how a supervised process ended.
type Exit struct {
	Code    int  // as a shell reports it: 128 plus the number of a fatal signal
	Stopped bool // the host was told to stop, and passed that on
}

// Supervise does the job of process 1 while the program at path runs with args (the first is its name) and env: it
// passes on requests to stop, and reaps every orphan. Call it from the goroutine that called [Enter].
func Supervise(path string, args, env []string) (Exit, error) {
	// Two channels, so that a burst of exits can't crowd out a request to stop.
	exits, stops := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(exits, unix.SIGCHLD)
	signal.Notify(stops, unix.SIGTERM, unix.SIGINT, unix.SIGQUIT)
	defer signal.Stop(exits)
	defer signal.Stop(stops)

	files := []*os.File{os.Stdin, os.Stdout, os.Stderr}
	child, err := os.StartProcess(path, args, &os.ProcAttr{Env: env, Files: files})
	if err != nil {
		return Exit{}, fmt.Errorf("start %s: %w", args[0], err)
	}
	defer func() { _ = child.Release() }()
	var stopped bool
	for {
		select {
		case sig := <-stops:
			stopped = true
			_ = child.Signal(sig) // if it has just ended, its exit is next
		case <-exits:
			if code, ended := reap(child.Pid); ended {
				return Exit{Code: code, Stopped: stopped}, nil
			}
		}
	}
}

// reap collects every process that has ended, and reports on the one that matters.
func reap(child int) (code int, ended bool) {
	for {
		var status unix.WaitStatus
		pid, _ := unix.Wait4(-1, &status, unix.WNOHANG, nil)
		switch {
		case pid <= 0:
			return code, ended
		case pid == child && status.Signaled():
			code, ended = 128+int(status.Signal()), true
		case pid == child:
			code, ended = status.ExitStatus(), true
		}
	}
}
