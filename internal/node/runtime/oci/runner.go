//go:build linux

// Package oci starts processes in containers through crun or runc, and reports when they end.
//
// The program runs once for each start or exec. Signals, limits and clean-up need no help from it.
package oci

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"proa.dev/proa/internal/node/runtime/mounts"
)

const (
	specFile = "config.json"
	pidFile  = "pid"
	// hybridMount is where a machine on cgroup v1 may also mount v2.
	hybridMount = "/sys/fs/cgroup/unified"
	// patience is how long crun or runc may take, as when a volume's server does not answer.
	patience = 2 * time.Minute
)

// Find returns the path of crun, which is the faster, or else of runc.
func Find() (string, error) {
	for _, name := range []string{"crun", "runc"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("neither crun nor runc is on PATH, and proa needs one to start containers; install crun (apt install crun, dnf install crun)")
}

// A Runner drives crun or runc. It takes over all of the process's children, so a process has one at most.
type Runner struct {
	state, scratch string
	log            *slog.Logger
	reaper         *reaper
	keeper         *keeper
	inherited      map[string]*Process // by container; not changed after NewRunner
	lock           *os.File            // inherited by each run of crun, so it stays locked until the last has finished
}

// NewRunner returns a Runner that keeps its files in dir. It first lets finish the starts that a killed daemon left
// under way, or their containers would come to life after the new daemon had given them up.
// pause returns the path of a [PauseProgram].
func NewRunner(dir string, pause func() (string, error), log *slog.Logger) (r *Runner, err error) {
	r = &Runner{
		state: filepath.Join(dir, "state"), scratch: filepath.Join(dir, "tmp"), log: log,
		reaper: &reaper{waiting: map[int]*Process{}, early: map[int]exit{}},
	}
	if err := os.MkdirAll(r.state, 0o711); err != nil {
		return nil, err
	}
	if r.lock, err = os.OpenFile(filepath.Join(dir, "lock"), os.O_CREATE|os.O_RDONLY, 0o600); err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		if unix.Flock(int(r.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
			break
		}
	}
	if err := errors.Join(os.RemoveAll(r.scratch), os.Mkdir(r.scratch, 0o700)); err != nil {
		return nil, err
	}
	if r.keeper, err = openKeeper(dir); err != nil {
		return nil, fmt.Errorf("open the keeper of containers' files: %w", err)
	}
	r.keeper.spawn = func(args []string, files ...*os.File) (*Process, error) {
		program, err := pause()
		if err != nil {
			return nil, err
		}
		return r.Spawn(append([]string{program}, args...), &syscall.SysProcAttr{Setsid: true}, files...)
	}
	r.inherit()
	return r, r.reaper.start()
}

// Close ends the keeper, once no container is left.
func (r *Runner) Close() { r.keeper.stop() }

// StopReaping leaves all further exits to the program that this process is about to become.
func (r *Runner) StopReaping() { r.reaper.mu.Lock() }

// Stdio is the files that a process starts with; nil means /dev/null. With Terminal, it gets a new terminal instead.
type Stdio struct {
	In, Out, Err *os.File
	Terminal     bool
}

// WriteSpec makes a folder into a bundle that Run can start.
func WriteSpec(bundle string, spec *specs.Spec) error {
	return writeJSON(filepath.Join(bundle, specFile), spec)
}

// Run creates and starts a container in one step. It also returns the master side of its terminal, if it has one.
func (r *Runner) Run(id, bundle string, stdio Stdio) (*Process, *os.File, error) {
	scratch, err := os.MkdirTemp(r.scratch, "")
	if err != nil {
		return nil, nil, err
	}
	defer os.RemoveAll(scratch)
	process, terminal, err := r.launch(scratch, filepath.Join(bundle, pidFile), stdio, "run", "--bundle", bundle, id)
	if err == nil {
		r.keepProcess(id, process)
	}
	return process, terminal, err
}

// Exec starts a command in a container, with the user, environment and privileges of its first process.
func (r *Runner) Exec(id, bundle string, command []string, stdio Stdio) (*Process, *os.File, error) {
	data, err := os.ReadFile(filepath.Join(bundle, specFile))
	if err != nil {
		return nil, nil, err
	}
	var spec struct{ Process specs.Process }
	if err := json.Unmarshal(data, &spec); err != nil {
		return nil, nil, err
	}
	spec.Process.Args, spec.Process.Terminal = command, stdio.Terminal
	if stdio.Terminal {
		spec.Process.Env = WithDefault(spec.Process.Env, "TERM", "xterm")
	}
	scratch, err := os.MkdirTemp(r.scratch, "")
	if err != nil {
		return nil, nil, err
	}
	defer os.RemoveAll(scratch)
	process := filepath.Join(scratch, "process.json")
	if err := writeJSON(process, spec.Process); err != nil {
		return nil, nil, err
	}
	return r.launch(scratch, filepath.Join(scratch, pidFile), stdio, "exec", "--process", process, id)
}

// WithDefault adds a variable to an environment that lacks it.
func WithDefault(env []string, name, value string) []string {
	for _, variable := range env {
		if strings.HasPrefix(variable, name+"=") {
			return env
		}
	}
	return append(env, name+"="+value)
}

// Forget deletes what crun or runc recorded about a container that has ended, and lets go of its kept files.
func (r *Runner) Forget(id string) error {
	return errors.Join(r.keeper.drop(id), os.RemoveAll(filepath.Join(r.state, id)))
}

// launch runs a verb that leaves a process behind, and writes that process's ID to pidPath.
func (r *Runner) launch(scratch, pidPath string, stdio Stdio, verb string, args ...string) (*Process, *os.File, error) {
	program, err := Find()
	if err != nil {
		return nil, nil, err
	}
	log := filepath.Join(scratch, "log")
	argv := []string{program, "--root", r.state, "--log", log, "--log-format", "json", verb, "--detach", "--pid-file", pidPath}
	var console *net.UnixListener
	if stdio.Terminal {
		if console, err = net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(scratch, "tty")}); err != nil {
			return nil, nil, err
		}
		defer console.Close()
		argv = append(argv, "--console-socket", console.Addr().String())
	}
	process, err := r.reaper.track(func() (int, error) {
		if code, err := r.Command(append(argv, args...), stdio); err != nil {
			return 0, err
		} else if code != 0 {
			return 0, fmt.Errorf("%s: %s", filepath.Base(program), cmp.Or(lastMessage(log), "exit status "+strconv.Itoa(code)))
		}
		return readPid(pidPath)
	})
	if err != nil || console == nil {
		return process, nil, err
	}
	terminal, err := receiveTerminal(console)
	if err != nil {
		process.Signal(unix.SIGKILL)
		return nil, nil, fmt.Errorf("receive the container's terminal: %w", err)
	}
	return process, terminal, nil
}

// Command runs a program on the node, and returns its exit code.
func (r *Runner) Command(argv []string, stdio Stdio) (int, error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return 0, err
	}
	defer null.Close()
	files := []*os.File{cmp.Or(stdio.In, null), cmp.Or(stdio.Out, null), cmp.Or(stdio.Err, null), r.lock}
	process, err := r.Spawn(argv, nil, files...)
	if err != nil {
		return 0, err
	}
	defer time.AfterFunc(patience, func() { process.Signal(unix.SIGKILL) }).Stop()
	return process.Wait(), nil
}

// Spawn starts a program on the node.
func (r *Runner) Spawn(argv []string, sys *syscall.SysProcAttr, files ...*os.File) (*Process, error) {
	// Nothing else of our environment: given systemd's NOTIFY_SOCKET, crun would wait for the container to use it.
	return r.spawn(argv, []string{"PATH=" + os.Getenv("PATH")}, sys, files)
}

func (r *Runner) spawn(argv, env []string, sys *syscall.SysProcAttr, files []*os.File) (*Process, error) {
	attr := &syscall.ProcAttr{Env: env, Sys: sys}
	for _, f := range files {
		attr.Files = append(attr.Files, f.Fd())
	}
	defer runtime.KeepAlive(files)
	return r.reaper.track(func() (pid int, err error) {
		fork := func() error {
			if pid, err = syscall.ForkExec(argv[0], argv, attr); err != nil {
				return fmt.Errorf("start %s: %w", argv[0], err)
			}
			return nil
		}
		if filepath.Base(argv[0]) == "crun" && isHybrid() {
			err = withoutHybridMount(fork)
		} else {
			err = fork()
		}
		return pid, err
	})
}

func isHybrid() bool {
	var stat unix.Statfs_t
	return unix.Statfs("/sys/fs/cgroup", &stat) == nil && stat.Type != unix.CGROUP2_SUPER_MAGIC &&
		unix.Statfs(hybridMount, &stat) == nil && stat.Type == unix.CGROUP2_SUPER_MAGIC
}

// withoutHybridMount hides cgroup v2 from crun, which refuses to run beside both versions. The mount namespace is a
// fresh copy each time, so it has every volume mounted so far, and shared mounts keep their peers on the node.
func withoutHybridMount(do func() error) error {
	return mounts.OnThread(func() error {
		err := unix.Unshare(unix.CLONE_NEWNS)
		if err == nil { // or the cover would spread to the node
			err = unix.Mount("", filepath.Dir(hybridMount), "", unix.MS_SLAVE|unix.MS_REC, "")
		}
		if err == nil { // crun still makes folders there, which end with this namespace
			err = unix.Mount("tmpfs", hybridMount, "tmpfs", 0, "mode=755")
		}
		if err != nil {
			return fmt.Errorf("hide %s from crun: %w", hybridMount, err)
		}
		return do()
	})
}
