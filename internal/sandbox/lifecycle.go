//go:build linux

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/wait"

	"proa.dev/proa/internal/node/runtime"
)

const (
	maxNodes = 200 // they share a /24
	// stopGrace is how long a host has to shut down before it is killed.
	stopGrace = 10 * time.Second
)

// Options describe a new sandbox.
type Options struct {
	Nodes    int
	Servers  int    // more than one share an etcd
	Etcd     string // that program, if not the one in PATH; it puts even one server on etcd
	Images   string // a folder of *.tar archives for every node, which stand in for their registries
	Isolated bool   // no link to the machine's network
	// UserConfig, unless nil, gets a context for the sandbox. An isolated one can't be reached through it.
	UserConfig *UserConfig

	// ServerArgs and NodeArgs are more flags for `proa server` and for each node, as in --log-level=debug.
	ServerArgs, NodeArgs []string
}

// Create makes a sandbox in the folder root and returns when its nodes are Ready. If it fails, if ctx ends or if this
// process is killed, nothing is left. The program must call [Main], and have proa's commands.
func Create(ctx context.Context, root, name string, o Options) (*Sandbox, error) {
	s, err := locate(root, name)
	if err != nil {
		return nil, err
	}
	archives, err := o.check()
	if err != nil {
		return nil, err
	}
	lock, err := s.reserve(o)
	if err != nil {
		return nil, err
	}
	defer func() { _ = lock.Close() }()
	dismiss, err := s.startJanitor(lock)
	if err == nil {
		defer dismiss()
		err = s.boot(ctx, archives)
	}
	if err == nil {
		s.Unfinished = false
		err = s.save()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("create sandbox %s: %w", name, err), s.remove())
	}
	return s, nil
}

// check reports what would stop a sandbox from working, and finds its image archives.
func (o Options) check() (archives []string, err error) {
	if o.Nodes < 0 || o.Nodes > maxNodes {
		return nil, fmt.Errorf("--nodes is %d; a sandbox takes from 0 to %d", o.Nodes, maxNodes)
	}
	if err := errors.Join(checkArgs("--server-arg", o.ServerArgs), checkArgs("--node-arg", o.NodeArgs)); err != nil {
		return nil, err
	}
	if _, err = o.findEtcd(); err == nil && o.Nodes > 0 {
		err = runtime.Check()
	}
	if err != nil || o.Images == "" {
		return nil, err
	}
	entries, err := os.ReadDir(o.Images)
	if err != nil {
		return nil, fmt.Errorf("--images takes a folder of *.tar archives: %w", err)
	}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".tar" {
			archives = append(archives, filepath.Join(o.Images, entry.Name()))
		}
	}
	if len(archives) == 0 {
		return nil, fmt.Errorf("%s holds no *.tar archive; put some there with `docker save`, or leave out --images", o.Images)
	}
	return archives, nil
}

// reserve claims the sandbox's name and addresses, records them, and returns the sandbox's lock.
func (s *Sandbox) reserve(o Options) (*os.File, error) {
	root := filepath.Dir(s.Dir)
	if err := os.MkdirAll(root, 0o700); err != nil {
		return nil, err
	}
	if resolved, _ := filepath.EvalSymlinks(root); strings.HasPrefix(resolved+"/", "/run/") {
		return nil, fmt.Errorf("a sandbox has a /run of its own and would not see %s; pick another folder with --sandbox-dir", root)
	}
	choosing, err := lockFolder(root, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = choosing.Close() }()
	s.Created, s.Isolated, s.PreferImported = time.Now(), o.Isolated, o.Images != ""
	s.ServerArgs, s.NodeArgs, s.UserConfig, s.Unfinished = o.ServerArgs, o.NodeArgs, o.UserConfig, true
	others, _ := List(root) // a damaged one that runs has a route, which keeps its addresses
	if s.LAN, err = chooseLAN(others, o.Isolated); err != nil {
		return nil, err
	}
	s.Hosts = []*Host{{Name: "control", IP: s.address(1)}}
	if err := s.addServers(o); err != nil {
		return nil, err
	}
	for n := 1; n <= o.Nodes; n++ {
		s.Hosts = append(s.Hosts, &Host{Name: "node-" + strconv.Itoa(n), IP: s.address(10 + n)})
	}
	return s.makeFolder()
}

// makeFolder locks the folder before it writes the record, or another command would take it for abandoned.
func (s *Sandbox) makeFolder() (*os.File, error) {
	if _, err := os.Stat(s.path(recordFile)); err != nil {
		_, _ = unix.Unlink(s.path(draftFile)), unix.Rmdir(s.Dir) // all that a create leaves if it is killed in here
	}
	if err := os.Mkdir(s.Dir, 0o700); errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("%s already exists; pick another name, or run `proa cluster delete %s`", s.Dir, s.Name)
	} else if err != nil {
		return nil, err
	}
	lock, err := s.lock()
	if err == nil {
		if err = s.save(); err == nil {
			return lock, nil
		}
		_ = lock.Close()
	}
	return nil, errors.Join(err, os.RemoveAll(s.Dir))
}

// Start boots a sandbox with the data that it had, and returns when its nodes are Ready. A running one is left alone.
func (s *Sandbox) Start(ctx context.Context) error {
	return s.change("start", func() error {
		if s.Status() == Running {
			return nil
		}
		if err := s.shutDown(ctx); err != nil {
			return err
		}
		if err := s.boot(ctx, nil); err != nil {
			return errors.Join(err, s.powerOff())
		}
		return nil
	})
}

// Stop ends the sandbox's processes, pods included, and keeps its data.
func (s *Sandbox) Stop(ctx context.Context) error {
	return s.change("stop", func() error { return s.shutDown(ctx) })
}

// Delete removes all that the sandbox made.
func (s *Sandbox) Delete() error { return s.change("delete", s.remove) }

// removeIfAbandoned does the janitor's job, if the janitor was killed too or the machine lost power.
func (s *Sandbox) removeIfAbandoned() error {
	err := s.change("remove the unfinished", func() error {
		if !s.Unfinished {
			return nil
		}
		return s.remove()
	})
	if errors.Is(err, errBusy) || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (s *Sandbox) change(verb string, do func() error) error {
	lock, err := s.lock()
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	if err = s.load(); err == nil { // again: it may have changed before we had the lock
		err = do()
	}
	if err != nil {
		return fmt.Errorf("%s sandbox %s: %w", verb, s.Name, err)
	}
	return nil
}

// shutDown asks the hosts to stop, nodes first because they talk to the control plane, and then makes sure.
func (s *Sandbox) shutDown(ctx context.Context) error {
	for _, hosts := range [][]*Host{s.Nodes(), s.Servers()} {
		for _, h := range hosts {
			if h.running() {
				_ = unix.Kill(h.PID, unix.SIGTERM)
			}
		}
		grace, cancel := context.WithTimeout(ctx, stopGrace)
		for _, h := range hosts {
			_ = wait.PollUntilContextCancel(grace, pollInterval, true, func(context.Context) (bool, error) { return !h.running(), nil })
		}
		cancel()
	}
	return s.powerOff()
}

// powerOff kills the hosts, which takes their mounts and links with them, and unplugs the machine.
func (s *Sandbox) powerOff() error {
	var hosts errgroup.Group
	for _, h := range s.Hosts {
		hosts.Go(h.Cgroup.Destroy)
	}
	return errors.Join(hosts.Wait(), s.disconnectMachine())
}

func (s *Sandbox) remove() error {
	if err := s.powerOff(); err != nil {
		return err
	}
	stale := s.removeContext() // a kubeconfig that can't be changed is no reason to keep the rest
	// The record goes last, so that a delete that is cut short can be run again.
	entries, err := os.ReadDir(s.Dir)
	for _, entry := range entries {
		if entry.Name() != recordFile {
			err = errors.Join(err, os.RemoveAll(s.path(entry.Name())))
		}
	}
	if err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(s.Dir), stale)
}
