//go:build linux

package sandbox

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"

	"proa.dev/proa/internal/node/runtime"
	"proa.dev/proa/internal/pki"
	"proa.dev/proa/internal/sandbox/confine"
)

// boot starts every host and waits for the nodes. After an error the caller powers off whatever runs.
func (s *Sandbox) boot(ctx context.Context, archives []string) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	switch err := s.startHosts(ctx, archives, fail); {
	case err == nil:
		return os.Remove(s.path(bootingFile))
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		last := s.control()
		for _, node := range s.Nodes() {
			if node.running() {
				last = node
			}
		}
		return fmt.Errorf("%w; allow longer with --timeout (%s: %s)", err, last.Name, lastWords(s.logPath(last)))
	case ctx.Err() != nil:
		return context.Cause(ctx) // a host that died, or the caller's reason, says more than a broken wait
	default:
		return err
	}
}

func (s *Sandbox) startHosts(ctx context.Context, archives []string, fail context.CancelCauseFunc) error {
	if err := s.prepare(); err != nil {
		return err
	}
	if err := s.startHost(s.control(), s.buildLAN, fail); err != nil {
		return err
	}
	if err := s.startServers(ctx, fail); err != nil {
		return err
	}
	if err := s.importImages(ctx, archives); err != nil {
		return err
	}
	api, err := s.connect()
	if err != nil {
		return err
	}
	defer api.close()
	// A node that started first would back off from the API server for longer than that takes to start.
	if err := api.awaitServer(ctx); err != nil {
		return fmt.Errorf("wait for the API server: %w", err)
	}
	for _, node := range s.Nodes() {
		if err := api.forgetReadiness(ctx, node.Name); err != nil {
			return err
		}
		if err := s.startHost(node, s.plugNode, fail); err != nil {
			return err
		}
	}
	podRanges, err := api.awaitNodes(ctx, s.Nodes())
	if err != nil {
		return err
	}
	if err := s.routeToNodes(podRanges); err != nil {
		return err
	}
	return s.addContext()
}

// prepare writes the files that the hosts and the user need.
func (s *Sandbox) prepare() error {
	keys, err := pki.Open(s.PKIDir())
	if err != nil {
		return err
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	if err := os.Remove(s.path("bin", "kubectl")); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return errors.Join(
		os.MkdirAll(s.path("logs"), 0o700),
		os.MkdirAll(s.path("bin"), 0o700),
		os.Symlink(program, s.path("bin", "kubectl")),
		os.WriteFile(s.path(bootingFile), nil, 0o600),
		s.chooseResolvers(),
		keys.WriteKubeconfig(s.Kubeconfig(), s.URL(), "admin", "system:masters"),
	)
}

// id tells this sandbox's cgroups, link and firewall table from those of a namesake in another folder.
func (s *Sandbox) id() string {
	sum := sha256.Sum256([]byte(s.Dir))
	return "proa-" + hex.EncodeToString(sum[:5])
}

// startHost starts a host's process 1, with plug to wire its network first. If the host ends, fail learns why.
func (s *Sandbox) startHost(h *Host, plug func(*Host) error, fail context.CancelCauseFunc) (err error) {
	if h.Cgroup, err = confine.PlanCgroup(s.id() + "-" + h.Name); err != nil {
		return err
	}
	if err := s.save(); err != nil {
		return err
	}
	if err := h.Cgroup.Create(); err != nil {
		return err
	}
	log, err := os.OpenFile(s.logPath(h), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd, err := s.reexec(initName, s.command(h)...)
	if err != nil {
		return err
	}
	cmd.Stdout, cmd.Stderr = log, log
	if s.relays(h.Name) {
		machine, err := os.Open("/proc/thread-self/ns/net")
		if err != nil {
			return err
		}
		defer func() { _ = machine.Close() }()
		cmd.ExtraFiles = []*os.File{machine}
	}
	err = confine.Start(cmd, h.Name, h.Cgroup, func(pid int) error {
		h.PID = pid
		return errors.Join(s.save(), plug(h))
	})
	if err != nil {
		return fmt.Errorf("start %s: %w", h.Name, err)
	}
	go func() {
		err := cmd.Wait()
		fail(fmt.Errorf("%s ended (%w): %s", h.Name, err, lastWords(s.logPath(h))))
	}()
	return nil
}

// reexec prepares a copy of this program that [Main] takes over, and that outlives the caller's terminal.
func (s *Sandbox) reexec(name string, args ...string) (*exec.Cmd, error) {
	program, err := os.Executable()
	return &exec.Cmd{
		Path: program, Args: append([]string{name, s.Dir}, args...), Env: s.environ(), Dir: "/",
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}, err
}

// lastWords picks from a log the line that best says why its process ended.
func lastWords(path string) string {
	log, _ := os.ReadFile(path)
	last := "it logged nothing"
	for line := range strings.Lines(string(log)) {
		if line = strings.TrimSpace(line); strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: ") {
			return line
		} else if line != "" {
			last = line
		}
	}
	return last
}

// Runtime says where a node's images are. They are files, so they can be changed from outside the node.
func (s *Sandbox) Runtime(node *Host) runtime.Config {
	return runtime.Config{Dir: s.path(node.Name, "node", "runtime")}
}

func (s *Sandbox) importImages(ctx context.Context, archives []string) error {
	nodes, ctx := errgroup.WithContext(ctx)
	nodes.SetLimit(4)
	for _, node := range s.Nodes() {
		nodes.Go(func() error {
			for _, archive := range archives {
				if _, err := runtime.Import(ctx, s.Runtime(node), archive); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return nodes.Wait()
}
