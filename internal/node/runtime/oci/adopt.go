//go:build linux

package oci

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// openPid returns a handle on the process that a file names, if one of its files in /proc still holds mark.
// Otherwise the process has ended, and its ID may be another's.
func openPid(file, procFile, mark string) (pid, pidfd int, ok bool) {
	pid, err := readPid(file)
	if err == nil {
		pidfd, err = unix.PidfdOpen(pid, 0)
	}
	if err != nil {
		return 0, 0, false
	}
	if content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, procFile)); !bytes.Contains(content, []byte(mark)) {
		_ = unix.Close(pidfd)
		return 0, 0, false
	}
	return pid, pidfd, true
}

// Keep holds one of a container's files open until Forget, even while no daemon runs.
func (r *Runner) Keep(id, name string, f *os.File) {
	if conn, err := f.SyscallConn(); err == nil { // otherwise it is closed, and so at its end
		_ = conn.Control(func(fd uintptr) { r.keep(label{id, name}, int(fd)) })
	}
}

func (r *Runner) keep(l label, fd int) {
	if err := r.keeper.keep(l, fd); err != nil {
		r.log.Warn("could not guard a container against the daemon's death", "id", l.id, "error", err)
	}
}

// Kept returns a file that was given to Keep, or nil.
func (r *Runner) Kept(id, name string) *os.File {
	if fd, ok := r.keeper.take(label{id, name}); ok {
		return pollable(fd, name)
	}
	return nil
}

// keptProcess names the pidfd among a container's kept files.
const keptProcess = "process"

func (r *Runner) keepProcess(id string, p *Process) {
	pidfd, err := unix.PidfdOpen(p.Pid, 0)
	if err != nil {
		return // it has ended, and we know how
	}
	defer unix.Close(pidfd)
	if !p.Ended() {
		r.keep(label{id, keptProcess}, pidfd)
	}
}

// inherit claims the kept containers that are still our children, because the last daemon became this one by exec.
// It must come before any reaping.
func (r *Runner) inherit() {
	r.inherited = map[string]*Process{}
	for l, pidfd := range r.keeper.files {
		if l.name != keptProcess || unix.Waitid(unix.P_PIDFD, pidfd, nil, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) != nil {
			continue
		}
		info, _ := os.ReadFile(fmt.Sprintf("/proc/self/fdinfo/%d", pidfd))
		_, line, _ := bytes.Cut(info, []byte("\nPid:"))
		var pid int
		if _, err := fmt.Sscan(string(line), &pid); err == nil {
			r.inherited[l.id], _ = r.reaper.track(func() (int, error) { return pid, nil })
		}
	}
}

// Adopt follows a container that an earlier daemon started, even if it has since ended. It returns nil if no trace of
// it is left.
func (r *Runner) Adopt(id, bundle string) *Process {
	if child := r.inherited[id]; child != nil {
		return child
	}
	file := filepath.Join(bundle, pidFile)
	if pid, err := readPid(file); err == nil {
		if pidfd, ok := r.keeper.take(label{id, keptProcess}); ok {
			return follow(pid, pidfd)
		}
	}
	pid, pidfd, ok := openPid(file, "cgroup", id) // the daemon died as it started
	if !ok {
		return nil
	}
	r.keep(label{id, keptProcess}, pidfd)
	return follow(pid, pidfd)
}

// follow watches a process that is not our child, so a pidfd stands in for wait. It takes the pidfd.
func follow(pid, fd int) *Process {
	pidfd := pollable(fd, "pidfd")
	conn, _ := pidfd.SyscallConn() // fails only for a nil file
	p := &Process{Pid: pid, done: make(chan struct{}), signal: func(sig unix.Signal, _ bool) {
		_ = conn.Control(func(fd uintptr) { _ = unix.PidfdSendSignal(int(fd), sig, nil, 0) })
	}}
	await := func() {
		defer pidfd.Close()
		_ = conn.Read(func(fd uintptr) bool { return hasEnded(int(fd)) })
		p.finish(foreignExitCode(pid, fd))
	}
	if hasEnded(fd) {
		await()
	} else {
		go await()
	}
	return p
}

func hasEnded(pidfd int) bool {
	for {
		if n, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0); !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

// foreignExitCode asks /proc while the process is a zombie, and the pidfd once its parent has collected it.
// The second needs Linux 6.15.
func foreignExitCode(pid, pidfd int) int {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err == nil && unix.PidfdSendSignal(pidfd, 0, nil, 0) == nil {
		const exitCodeField = 52 - 3 // proc_pid_stat(5) counts from 1, and the name is second
		if fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); len(fields) > exitCodeField {
			if status, err := strconv.Atoi(string(fields[exitCodeField])); err == nil {
				return exitCode(unix.WaitStatus(status))
			}
		}
	}
	const getInfo, wantExit = 0xc040ff0b, 1 << 3 // PIDFD_GET_INFO and PIDFD_INFO_EXIT
	info := struct {
		mask   uint64
		_      [52]byte
		status uint32
	}{mask: wantExit}
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(pidfd), getInfo, uintptr(unsafe.Pointer(&info)))
	if errno != 0 || info.mask&wantExit == 0 {
		return Unknown
	}
	return exitCode(unix.WaitStatus(info.status))
}
