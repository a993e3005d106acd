//go:build linux

package sandbox

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"proa.dev/proa/internal/sandbox/confine"
)

// The names under which this program starts itself to serve a sandbox. The first argument is the sandbox's folder.
const (
	initName    = "proa-sandbox-init"
	janitorName = "proa-sandbox-janitor"
)

const maxRestartDelay = 10 * time.Second

// Main does the job and exits if this process was started as part of a sandbox. Call it first in main.
func Main() {
	if len(os.Args) < 2 {
		return
	}
	s := &Sandbox{Name: filepath.Base(os.Args[1]), Dir: os.Args[1]}
	var code int
	var err error
	switch os.Args[0] {
	case initName:
		code, err = s.runInit(os.Args[2:])
	case janitorName:
		err = s.runJanitor()
	default:
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "proa:", err)
		code = 1
	}
	os.Exit(code)
}

// runInit is process 1 of a host. It keeps one proa command running until the host is told to stop. Containers are
// not that command's children, so they live on while it restarts.
func (s *Sandbox) runInit(args []string) (code int, err error) {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, unix.SIGTERM, unix.SIGINT)
	program, err := os.Executable()
	if err != nil {
		return 1, err
	}
	if err := confine.Enter(); err != nil {
		return 1, err
	}
	if err := errors.Join(s.mountResolverConfig(), s.startRelay()); err != nil {
		return 1, err
	}
	for delay := time.Duration(0); ; delay = min(2*delay+100*time.Millisecond, maxRestartDelay) {
		// By its path if it is still there, so that a restart picks up a new build.
		if _, err := os.Stat(program); err != nil {
			program = confine.Self
		}
		started := time.Now()
		path, argv := program, append([]string{"proa"}, args...)
		if filepath.IsAbs(args[0]) {
			path, argv = args[0], args
		}
		exit, err := confine.Supervise(path, argv, os.Environ())
		if _, booting := os.Stat(s.path(bootingFile)); exit.Stopped || booting == nil {
			return max(exit.Code, 1), err // never 0: to whoever waits for a host, any end is a failure
		}
		if time.Since(started) > maxRestartDelay {
			delay = 0
		}
		if err == nil {
			err = fmt.Errorf("%s ended with code %d", argv[0], exit.Code)
		}
		fmt.Fprintf(os.Stderr, "init: %v; starting it again in %v\n", err, delay)
		select {
		case <-stop:
			return 1, nil
		case <-time.After(delay):
		}
	}
}

// startJanitor starts a process that removes the sandbox if this one dies before it calls dismiss. The janitor
// shares the lock, so no other command gets in between.
func (s *Sandbox) startJanitor(lock *os.File) (dismiss func(), err error) {
	cmd, err := s.reexec(janitorName)
	if err != nil {
		return nil, err
	}
	cmd.ExtraFiles = []*os.File{lock}
	if _, err := cmd.StdinPipe(); err != nil { // open until Wait, or until this process dies
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return func() { _, _ = cmd.Process.Kill(), cmd.Wait() }, nil
}

func (s *Sandbox) runJanitor() error {
	_, _ = io.Copy(io.Discard, os.Stdin)
	if err := s.load(); err != nil {
		return err
	}
	return s.remove()
}

// Exec replaces this process with a command that runs in the control plane's network, where nodes, pods and Services
// are reachable, with KUBECONFIG set. If the machine has no kubectl, proa's stands in.
func (s *Sandbox) Exec(args []string) error {
	if !s.control().running() {
		return fmt.Errorf("sandbox %s is stopped; run `proa cluster start %s`", s.Name, s.Name)
	}
	path := s.path("bin")
	if own := os.Getenv("PATH"); own != "" {
		path = own + string(filepath.ListSeparator) + path
	}
	if err := errors.Join(os.Setenv("PATH", path), os.Setenv("KUBECONFIG", s.Kubeconfig())); err != nil {
		return err
	}
	program, err := exec.LookPath(args[0])
	if err != nil {
		return err
	}
	return s.control().inNetwork(func() error {
		return fmt.Errorf("run %s: %w", program, unix.Exec(program, args, s.environ()))
	})
}
