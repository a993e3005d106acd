//go:build linux

package oci

import (
	"fmt"
	"os"
	"os/signal"
	"sync"

	"golang.org/x/sys/unix"
)

// Unknown is the exit code of a process that ended unobserved.
const Unknown = -1

// A Process is a running program whose end we will hear of.
type Process struct {
	Pid    int
	signal func(sig unix.Signal, group bool)
	done   chan struct{}
	code   int // set before done is closed
}

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Ended reports whether Done is closed.
func (p *Process) Ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Wait returns the exit code, which for a killed process is 128 plus the signal, as in a shell.
func (p *Process) Wait() int {
	<-p.done
	return p.code
}

// Signal does nothing once the process has ended, so it can't hit another with the same ID.
func (p *Process) Signal(sig unix.Signal) { p.signal(sig, false) }

// SignalGroup also reaches its children, through its process group.
func (p *Process) SignalGroup(sig unix.Signal) { p.signal(sig, true) }

func (p *Process) finish(code int) {
	p.code = code
	close(p.done)
}

func exitCode(status unix.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

// A reaper collects every child of this process. crun exits once a container runs, and as subreaper we inherit the
// container: that is all a shim is for. It takes os/exec's children too, so nothing in the daemon may use that.
type reaper struct {
	mu       sync.Mutex
	waiting  map[int]*Process
	starting int          // starts that have yet to learn their process's ID
	early    map[int]exit // unclaimed exits, kept while any of those might claim one
	exits    uint64
}

type exit struct {
	code   int
	serial uint64 // tells this exit from an earlier one of the same ID
}

func (r *reaper) start() error {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("become a subreaper: %w", err)
	}
	children := make(chan os.Signal, 1)
	signal.Notify(children, unix.SIGCHLD)
	go func() {
		for ; ; <-children { // some may have ended during an upgrade
			r.reap()
		}
	}()
	return nil
}

func (r *reaper) reap() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		var status unix.WaitStatus
		pid, _ := unix.Wait4(-1, &status, unix.WNOHANG, nil)
		if pid <= 0 {
			return
		}
		r.exits++
		if p := r.waiting[pid]; p != nil {
			delete(r.waiting, pid)
			p.finish(exitCode(status))
		} else if r.starting > 0 {
			r.early[pid] = exit{exitCode(status), r.exits}
		}
	}
}

// track follows the process that start creates, even if it ends before start returns.
func (r *reaper) track(start func() (pid int, err error)) (*Process, error) {
	r.mu.Lock()
	r.starting++
	before := r.exits
	r.mu.Unlock()

	pid, err := start()

	r.mu.Lock()
	defer r.mu.Unlock()
	early := r.early[pid]
	if r.starting--; r.starting == 0 {
		clear(r.early)
	}
	if err != nil {
		return nil, err
	}
	p := &Process{Pid: pid, done: make(chan struct{})}
	p.signal = func(sig unix.Signal, group bool) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.waiting[pid] != p {
			return
		}
		// crun starts a session before its last fork, so the process may not lead its own group.
		if pgid, err := unix.Getpgid(pid); group && err == nil && pgid > 1 && pgid != unix.Getpgrp() {
			_ = unix.Kill(-pgid, sig)
		}
		_ = unix.Kill(pid, sig)
	}
	if early.serial > before {
		p.finish(early.code)
	} else {
		r.waiting[pid] = p
	}
	return p, nil
}
