//go:build linux

// Package confine makes a host out of a process: it gets network, mount, PID, IPC, UTS and cgroup namespaces and a
// cgroup of its own, so that whatever it does to "the machine" stays inside and ends when it does.
//
// The parent calls [Start]. The child, which is process 1 of the host, calls [Enter] and then [Supervise].
package confine

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// gateFD is the pipe on which a new host waits for its name, which is also its permission to boot.
const gateFD = 3

// Start starts cmd as process 1 of a new host inside cgroup, which must exist. The process waits in [Enter] while
// prepare, if not nil, sets up its surroundings. If the caller dies before that, the process ends by itself.
// The command's extra files start at descriptor 4.
func Start(cmd *exec.Cmd, hostname string, cgroup Cgroup, prepare func(pid int) error) error {
	gate, release, err := os.Pipe()
	if err != nil {
		return err
	}
	defer func() { _, _ = gate.Close(), release.Close() }()
	cmd.ExtraFiles = append([]*os.File{gate}, cmd.ExtraFiles...)
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	// The cgroup namespace is left to Enter: its root is the cgroup that the process is in at the time.
	cmd.SysProcAttr.Cloneflags = unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS
	if err := cmd.Start(); errors.Is(err, unix.EPERM) {
		return fmt.Errorf("create namespaces: %w; run as root, and in a container make it privileged", err)
	} else if err != nil {
		return err
	}
	err = cgroup.add(cmd.Process.Pid)
	if err == nil && prepare != nil {
		err = prepare(cmd.Process.Pid)
	}
	if err == nil {
		_, err = release.WriteString(hostname)
	}
	if err != nil {
		_, _ = cmd.Process.Kill(), cmd.Wait()
	}
	return err
}

// Enter finishes a host from the inside: its name, its loopback link, and its own /proc, /sys, /run and cgroup tree.
//
// A cgroup namespace belongs to a thread, so Enter locks the calling goroutine to its thread for good, and the
// host's other processes must be started from that goroutine.
func Enter() error {
	if os.Getpid() != 1 {
		return errors.New("this is not process 1 of a new host, and the machine's own mounts must stay as they are")
	}
	runtime.LockOSThread()
	gate := os.NewFile(gateFD, "gate")
	hostname, err := io.ReadAll(gate)
	if err := errors.Join(err, gate.Close()); err != nil {
		return fmt.Errorf("wait for the parent: %w", err)
	}
	if len(hostname) == 0 {
		return errors.New("the parent ended before this host was set up")
	}
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return fmt.Errorf("create a cgroup namespace: %w", err)
	}
	if err := unix.Sethostname(hostname); err != nil {
		return fmt.Errorf("set the host name to %q: %w", hostname, err)
	}
	if err := mountSystem(); err != nil {
		return err
	}
	if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}); err != nil {
		return fmt.Errorf("bring up the loopback link: %w", err)
	}
	return nil
}
