//go:build linux

package runtime

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
)

// maxRunDir leaves room, in the 107 bytes of a socket's path, for the sockets that we make below it.
const maxRunDir = 84

// Ensure starts the daemon unless one already answers, and returns as soon as it serves.
// Either way, the daemon runs c's program and goes by c's settings from now on.
func Ensure(ctx context.Context, c Config) error {
	err := Check()
	if err == nil {
		err = c.registries().Validate()
	}
	if err == nil {
		err = ensure(ctx, c)
	}
	if err != nil {
		return fmt.Errorf("start the container runtime: %w", err)
	}
	return nil
}

func ensure(ctx context.Context, c Config) (err error) {
	if c.Dir == "" || c.RunDir == "" {
		return errors.New("its folders are not set")
	}
	if c, err = c.resolved(); err != nil {
		return err
	}
	if len(c.RunDir) > maxRunDir {
		return fmt.Errorf("%s is too long to hold sockets; choose a folder whose path has at most %d bytes", c.RunDir, maxRunDir)
	}
	if err := errors.Join(os.MkdirAll(c.Dir, 0o700), os.MkdirAll(c.RunDir, 0o711)); err != nil {
		return err
	}
	if err := c.publish(); err != nil {
		return err
	}
	if err := upgrade(ctx, c); err != nil || answers(c) {
		return err
	}
	return spawn(ctx, c)
}

// resolved returns c with every path absolute, because the daemon has another working directory.
func (c Config) resolved() (_ Config, err error) {
	if c.Program == "" {
		if c.Program, err = os.Executable(); err != nil {
			return c, err
		}
	}
	paths := []*string{&c.Dir, &c.RunDir, &c.Program}
	lists := []*[]string{&c.RegistryCAs}
	if c.CNI != nil {
		c.CNI = new(*c.CNI)
		paths, lists = append(paths, &c.CNI.ConfDir), append(lists, &c.CNI.BinDirs)
	}
	for _, list := range lists {
		*list = slices.Clone(*list)
		for i := range *list {
			paths = append(paths, &(*list)[i])
		}
	}
	for _, path := range paths {
		if *path, err = filepath.Abs(*path); err != nil {
			return c, err
		}
	}
	return c, nil
}

func answers(c Config) bool {
	conn, err := net.Dial("unix", c.Socket())
	return err == nil && conn.Close() == nil
}

// spawn starts the daemon in a session of its own, and waits for its word on a pipe: ready, or why not.
func spawn(ctx context.Context, c Config) error {
	log, err := os.OpenFile(c.logFile(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	word, theirs, err := os.Pipe()
	if err != nil {
		return err
	}
	defer word.Close()
	cmd := &exec.Cmd{
		Path: c.Program, Args: []string{daemonName, c.RunDir}, Dir: "/", Stdout: log, Stderr: log,
		ExtraFiles: []*os.File{theirs}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	err = cmd.Start()
	theirs.Close()
	if err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }()
	defer context.AfterFunc(ctx, func() { word.Close() })()
	switch said, _ := io.ReadAll(word); {
	case string(said) == ready:
		if c.Log != nil {
			c.Log.Debug("started the container runtime", "pid", cmd.Process.Pid, "log", c.logFile())
		}
		return nil
	case len(said) > 0:
		return errors.New(string(said))
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return fmt.Errorf("it exited at once; see %s", c.logFile())
}

// Shutdown stops every pod and the daemon, and removes their mounts and cgroups. Images stay, and so do the records
// of the pods, as after a reboot.
func Shutdown(ctx context.Context, c Config) error {
	if err := shutdown(ctx, c); err != nil {
		return fmt.Errorf("shut down the container runtime: %w", err)
	}
	return nil
}

func shutdown(ctx context.Context, c Config) error {
	if !answers(c) {
		if _, err := os.Stat(filepath.Join(c.Dir, inUseFile)); err != nil {
			return nil
		}
		if err := ensure(ctx, c); err != nil { // the last daemon was killed, and its pods may still run
			return err
		}
	}
	conn, err := grpc.NewClient("passthrough:///runtime", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", c.Socket())
		}))
	if err != nil {
		return err
	}
	err = conn.Invoke(ctx, "/"+controlService+"/"+shutdownMethod, new(emptypb.Empty), new(emptypb.Empty))
	conn.Close()
	if err != nil {
		return errors.New(status.Convert(err).Message())
	}
	lock, err := lockDir(ctx, c, func() bool { return false }) // the daemon holds it until it has exited
	if err != nil {
		return err
	}
	return errors.Join(removeOwnCgroup(), lock.Close())
}
