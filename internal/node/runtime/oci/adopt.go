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

// Adopt follows a container that an earlier daemon started. It returns nil if the container has ended.
// The process is no longer our child, so a pidfd stands in for wait.
func Adopt(id, bundle string) *Process {
	pid, err := readPid(filepath.Join(bundle, pidFile))
	if err != nil {
		return nil
	}
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil
	}
	_ = unix.SetNonblock(fd, true) // so that waiting takes no thread
	pidfd := os.NewFile(uintptr(fd), "pidfd")
	conn, err := pidfd.SyscallConn()
	// The ID may have passed to another process. The container's own is in a cgroup named after it.
	if cgroups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid)); err != nil || !bytes.Contains(cgroups, []byte(id)) {
		pidfd.Close()
		return nil
	}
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
