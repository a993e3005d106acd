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

// openPid returns a handle on the process that a file names, if it is still in the container's cgroup.
// Otherwise the process has ended, and its ID may be another's.
func openPid(id, file string) (pid, pidfd int, ok bool) {
	pid, err := readPid(file)
	if err == nil {
		pidfd, err = unix.PidfdOpen(pid, 0)
	}
	if err != nil {
		return 0, 0, false
	}
	if cgroups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid)); !bytes.Contains(cgroups, []byte(id)) {
		_ = unix.Close(pidfd)
		return 0, 0, false
	}
	return pid, pidfd, true
}

// KeepTerminal starts a pause program that holds a container's terminal open, so that it does not hang up if the
// daemon dies. The caller moves the process into the container's cgroup, with which it ends.
func (r *Runner) KeepTerminal(bundle, pause string, terminal *os.File) (*Process, error) {
	keeper, err := r.Spawn([]string{pause}, nil, terminal)
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(bundle, keeperFile), []byte(strconv.Itoa(keeper.Pid)), 0o600); err != nil {
		keeper.Signal(unix.SIGKILL)
		return nil, err
	}
	return keeper, nil
}

// AdoptTerminal takes back the terminal that KeepTerminal kept, or returns nil.
func AdoptTerminal(id, bundle string) *os.File {
	_, keeper, ok := openPid(id, filepath.Join(bundle, keeperFile))
	if !ok {
		return nil
	}
	defer unix.Close(keeper)
	fd, err := unix.PidfdGetfd(keeper, 0, 0)
	if err != nil {
		return nil
	}
	return pollable(fd, "terminal")
}

// Adopt follows a container that an earlier daemon started. It returns nil if the container has ended.
// The process is no longer our child, so a pidfd stands in for wait.
func Adopt(id, bundle string) *Process {
	pid, fd, ok := openPid(id, filepath.Join(bundle, pidFile))
	if !ok {
		return nil
	}
	pidfd := pollable(fd, "pidfd")
	conn, _ := pidfd.SyscallConn() // fails only for a nil file
	p := &Process{Pid: pid, done: make(chan struct{}), signal: func(sig unix.Signal, _ bool) {
		_ = conn.Control(func(fd uintptr) { _ = unix.PidfdSendSignal(int(fd), sig, nil, 0) })
	}}
	go func() {
		defer pidfd.Close()
		_ = conn.Read(func(fd uintptr) bool { return hasEnded(int(fd)) })
		p.finish(foreignExitCode(pid, fd))
	}()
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
