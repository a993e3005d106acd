//go:build linux

package oci

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// A keeper holds files open while no daemon runs: the pipes or terminal of each container, so that its last output is
// not dropped when it exits, and a pidfd, on which the kernel leaves its exit code.
//
// A file that was sent through a socket stays open until it is received. So the files wait in the queue of a socket
// that nobody reads, and one pause program for the whole node holds the socket. A shim per container would do the
// same at megabytes each.
type keeper struct {
	pidFile string
	spawn   func(args []string, files ...*os.File) (*Process, error)

	mu      sync.Mutex
	in, out *os.File // the socket's ends
	holder  *Process
	files   map[label]int // our own descriptor of each file that is still wanted
	queued  int           // messages in the socket, wanted or not
}

// A label says whose a kept file is, and which of them.
type label struct{ id, name string }

// openKeeper takes back what an earlier daemon left with the holder, if that still runs.
func openKeeper(dir string) (*keeper, error) {
	k := &keeper{pidFile: filepath.Join(dir, "keeper"), files: map[label]int{}}
	pid, pidfd, ok := openPid(k.pidFile, "cmdline", k.pidFile)
	if ok {
		in, inErr := unix.PidfdGetfd(pidfd, 0, 0)
		out, outErr := unix.PidfdGetfd(pidfd, 1, 0)
		if k.holder = follow(pid, pidfd); inErr == nil && outErr == nil {
			k.in, k.out = os.NewFile(uintptr(in), "keeper"), os.NewFile(uintptr(out), "keeper")
			return k, k.load()
		}
		k.stop() // a security module forbids taking its files
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	k.in, k.out = os.NewFile(uintptr(ends[0]), "keeper"), os.NewFile(uintptr(ends[1]), "keeper")
	const room = 32 << 20 // a limit, of which a file uses under 1 KB
	if unix.SetsockoptInt(ends[0], unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, room) != nil {
		return k, unix.SetsockoptInt(ends[0], unix.SOL_SOCKET, unix.SO_SNDBUF, room)
	}
	return k, nil
}

// load copies the queue's files and leaves them in it, in case this daemon dies too.
func (k *keeper) load() error {
	out := int(k.out.Fd())
	if err := unix.SetsockoptInt(out, unix.SOL_SOCKET, unix.SO_PEEK_OFF, 0); err != nil {
		return err
	}
	text, control := make([]byte, 256), make([]byte, unix.CmsgSpace(4))
	for ; ; k.queued++ {
		n, controlSize, _, _, err := unix.Recvmsg(out, text, control, unix.MSG_PEEK|unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
		if errors.Is(err, unix.EAGAIN) {
			return nil
		} else if err != nil {
			return err
		}
		fd, err := sentFile(control[:controlSize])
		if err != nil {
			return err
		}
		id, name, _ := strings.Cut(string(text[:n]), " ")
		k.put(label{id, name}, fd)
	}
}

func (k *keeper) put(l label, fd int) {
	if old, ok := k.files[l]; ok {
		_ = unix.Close(old)
	}
	k.files[l] = fd
}

func (k *keeper) send(l label, fd int) error {
	err := unix.Sendmsg(int(k.in.Fd()), []byte(l.id+" "+l.name), unix.UnixRights(fd), nil, unix.MSG_DONTWAIT)
	if err == nil {
		k.queued++
	}
	return err
}

// keep holds the file behind fd until its owner is dropped.
func (k *keeper) keep(l label, fd int) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	own, err := duplicate(fd)
	if err != nil {
		return err
	}
	k.put(l, own)
	if err := k.send(l, own); err != nil || k.holder != nil && !k.holder.Ended() {
		return err
	}
	holder, err := k.spawn([]string{k.pidFile}, k.in, k.out)
	if err != nil {
		return fmt.Errorf("start the keeper: %w", err)
	}
	k.holder = holder
	return os.WriteFile(k.pidFile, []byte(strconv.Itoa(holder.Pid)), 0o600)
}

// take returns a new descriptor of a kept file.
func (k *keeper) take(l label) (fd int, ok bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if fd, ok = k.files[l]; !ok {
		return 0, false
	}
	fd, err := duplicate(fd)
	return fd, err == nil
}

// drop lets go of an owner's files. A queue has no way to remove from its middle, so once half of it is unwanted, the
// rest is sent again and then all the old messages are read.
func (k *keeper) drop(id string) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	for l, fd := range k.files {
		if l.id == id {
			_ = unix.Close(fd)
			delete(k.files, l)
		}
	}
	old := k.queued
	if old <= 2*len(k.files) {
		return nil
	}
	for l, fd := range k.files {
		if err := k.send(l, fd); err != nil {
			return err
		}
	}
	for range old { // with no room for its file, the kernel closes that
		if _, _, err := unix.Recvfrom(int(k.out.Fd()), make([]byte, 1), unix.MSG_DONTWAIT); err != nil {
			return err
		}
		k.queued--
	}
	return nil
}

func (k *keeper) stop() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.holder != nil {
		k.holder.Signal(unix.SIGKILL)
		k.holder.Wait()
	}
}

func duplicate(fd int) (int, error) { return unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0) }
