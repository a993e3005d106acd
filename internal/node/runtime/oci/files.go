//go:build linux

package oci

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

func writeJSON(path string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}

func readPid(path string) (int, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	pid, err := strconv.Atoi(string(bytes.TrimSpace(data)))
	if err != nil || pid <= 0 {
		return 0, fmt.Errorf("%s holds %q, which is no process ID", path, data)
	}
	return pid, nil
}

// lastMessage returns the last entry of crun's or runc's log, which says why it failed.
func lastMessage(log string) string {
	data, _ := os.ReadFile(log)
	var last struct{ Msg string }
	for entries := json.NewDecoder(bytes.NewReader(data)); entries.Decode(&last) == nil; {
		continue
	}
	return last.Msg
}

// receiveTerminal collects the file that crun or runc sent before it exited.
func receiveTerminal(console *net.UnixListener) (*os.File, error) {
	deadline := time.Now().Add(10 * time.Second)
	_ = console.SetDeadline(deadline)
	conn, err := console.AcceptUnix()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(deadline)
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := conn.ReadMsgUnix(make([]byte, unix.PathMax), control)
	if err != nil {
		return nil, err
	}
	fd, err := sentFile(control[:n])
	if err != nil {
		return nil, err
	}
	return pollable(fd, "terminal"), nil
}

// sentFile returns the descriptor in a socket's control message.
func sentFile(control []byte) (int, error) {
	messages, err := unix.ParseSocketControlMessage(control)
	if err != nil || len(messages) == 0 {
		return 0, errors.Join(err, errors.New("no file was sent"))
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return 0, err
	}
	return fds[0], nil
}

// pollable returns a file whose reads take no thread, and obey deadlines and Close.
func pollable(fd int, name string) *os.File {
	_ = unix.SetNonblock(fd, true)
	return os.NewFile(uintptr(fd), name)
}
