//go:build linux

// Package sandbox makes clusters out of Linux namespaces: kind without Docker.
//
// Each host of a sandbox, the control plane and every node, is a process tree with namespaces and a cgroup of its
// own. The control plane's network holds a bridge that the nodes plug into:
//
//	control 10.240.k.1 ── bridge ─┬─ node-1 10.240.k.11 ── pods
//	                              ├─ node-2 10.240.k.12 ── pods
//	                              └─ the machine 10.240.k.254, unless the sandbox is isolated
//
// No daemon keeps track. A folder records what a sandbox may have made before it makes it, and a host's links and
// mounts end with its processes, so any later command can remove the rest.
package sandbox

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/validation"

	"proa.dev/proa/internal/sandbox/confine"
)

const (
	recordFile = "sandbox.json"
	draftFile  = recordFile + ".new"
	// bootingFile exists while a command waits for the hosts. A process that fails then is reported, not restarted.
	bootingFile = "booting"
)

// A Sandbox is a cluster as its folder records it.
type Sandbox struct {
	Name string `json:"-"`
	Dir  string `json:"-"`

	Created time.Time
	// Unfinished holds until create returns. With nobody holding the lock, it marks what a killed one left.
	Unfinished bool
	Isolated   bool
	// PreferImported makes imported images stand in for their registries.
	PreferImported bool
	ServerArgs     []string
	NodeArgs       []string
	UserConfig     *UserConfig  // nil if no file of the user's has the context
	Relayed        []netip.Addr // the machine's name servers that the control plane stands in for
	LAN            netip.Prefix
	Etcd           string  // the program
	Replicas       int     // of etcd and of the server; 0 if the control host is the one server
	Hosts          []*Host // the control host, etcd's members, the servers, and the nodes
}

// A Host is one machine of a sandbox.
type Host struct {
	Name string
	IP   netip.Addr
	// Cgroup and PID, that of process 1, date from the last boot. The PID counts only while it is in the cgroup.
	Cgroup confine.Cgroup
	PID    int
}

func (h *Host) running() bool { return slices.Contains(h.Cgroup.Processes(), h.PID) }

// A Status says how many of a sandbox's hosts run.
type Status string

// The statuses of a sandbox.
const (
	Running  Status = "Running"
	Degraded Status = "Degraded"
	Stopped  Status = "Stopped"
)

// Status looks at the sandbox's processes.
func (s *Sandbox) Status() Status {
	_, err := os.Stat(s.path(bootingFile))
	booted := err != nil
	switch {
	case !slices.ContainsFunc(s.Hosts, (*Host).running):
		return Stopped
	case booted && !slices.ContainsFunc(s.Hosts, func(h *Host) bool { return !h.running() }):
		return Running
	}
	return Degraded
}

// Nodes lists the hosts that run pods.
func (s *Sandbox) Nodes() []*Host { return s.Hosts[1+2*s.Replicas:] }

func (s *Sandbox) control() *Host { return s.Hosts[0] }

// URL is the API server's address.
func (s *Sandbox) URL() string { return "https://" + s.apiAddress() }

func (s *Sandbox) apiAddress() string { return s.control().address(apiPort) }

// Kubeconfig is the path of the administrator's credentials.
func (s *Sandbox) Kubeconfig() string { return s.path("admin.kubeconfig") }

// PKIDir is the folder of the cluster's keys.
func (s *Sandbox) PKIDir() string { return s.path(s.control().Name, "pki") }

func (s *Sandbox) logPath(h *Host) string { return s.path("logs", h.Name+".log") }

func (s *Sandbox) path(names ...string) string { return filepath.Join(s.Dir, filepath.Join(names...)) }

// locate checks a sandbox's name and gives it its folder below root.
func locate(root, name string) (*Sandbox, error) {
	if len(validation.IsDNS1123Label(name)) > 0 {
		return nil, fmt.Errorf("%q can't name a sandbox; use up to 63 lower-case letters, digits and inner dashes", name)
	}
	if os.Geteuid() != 0 {
		return nil, errors.New("sandboxes are made of namespaces, which need root; run this again with sudo")
	}
	dir, err := filepath.Abs(filepath.Join(root, name))
	return &Sandbox{Name: name, Dir: dir}, err
}

// ErrNotFound means that there is no sandbox of that name.
var ErrNotFound = errors.New("no such sandbox")

// Open reads the record of the sandbox called name in the folder root. It first removes one whose create was killed.
func Open(root, name string) (*Sandbox, error) {
	s, err := locate(root, name)
	if err != nil {
		return nil, err
	}
	if err = s.load(); err == nil && s.Unfinished {
		if err = s.removeIfAbandoned(); err == nil {
			err = s.load()
		}
	}
	return s, err
}

// List reads the records of all sandboxes in root. A damaged one is reported beside the others.
func List(root string) ([]*Sandbox, error) {
	entries, err := os.ReadDir(root)
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%w; run this again with sudo", err)
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var found []*Sandbox
	var damage []error
	for _, entry := range entries {
		if !entry.IsDir() || len(validation.IsDNS1123Label(entry.Name())) > 0 {
			continue
		}
		if s, err := Open(root, entry.Name()); err == nil {
			found = append(found, s)
		} else if !errors.Is(err, ErrNotFound) {
			damage = append(damage, err)
		}
	}
	return found, errors.Join(damage...)
}

func (s *Sandbox) load() error {
	data, err := os.ReadFile(s.path(recordFile))
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: %s; `proa cluster list` shows those in %s", ErrNotFound, s.Name, filepath.Dir(s.Dir))
	} else if err != nil {
		return err
	}
	if json.Unmarshal(data, s) != nil || s.Replicas < 0 || len(s.Hosts) <= 2*s.Replicas || slices.Contains(s.Hosts, nil) {
		return fmt.Errorf("%s is damaged; restart the machine to end the sandbox's processes, then remove its folder", s.path(recordFile))
	}
	return nil
}

func (s *Sandbox) save() error {
	data, err := json.MarshalIndent(s, "", "  ")
	if err != nil {
		return err
	}
	draft := s.path(draftFile)
	if err := os.WriteFile(draft, data, 0o600); err != nil {
		return err
	}
	return os.Rename(draft, s.path(recordFile))
}

var errBusy = errors.New("another command is changing sandbox")

// lock keeps other commands from changing the sandbox until the file is closed.
func (s *Sandbox) lock() (*os.File, error) {
	lock, err := lockFolder(s.Dir, unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, fmt.Errorf("%w %s; wait for it to end", errBusy, s.Name)
	}
	return lock, err
}

func lockFolder(dir string, flags int) (*os.File, error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(folder.Fd()), unix.LOCK_EX|flags); err != nil {
		_ = folder.Close()
		return nil, fmt.Errorf("lock %s: %w", dir, err)
	}
	return folder, nil
}

// environ is the caller's environment, with the sandbox's addresses exempt from any HTTP proxy.
func (s *Sandbox) environ() []string {
	env := os.Environ()
	if cmp.Or(os.Getenv("HTTPS_PROXY"), os.Getenv("https_proxy"), os.Getenv("HTTP_PROXY"), os.Getenv("http_proxy"), os.Getenv("ALL_PROXY"), os.Getenv("all_proxy")) == "" {
		return env // a command may start a proxy of its own, in the sandbox
	}
	direct := []string{s.LAN.String(), s.control().IP.String(), podRange.String(), serviceRange.String()}
	for _, name := range []string{"NO_PROXY", "no_proxy"} {
		if value := os.Getenv(name); value != "" && !slices.Contains(direct, value) {
			direct = append(direct, value)
		}
	}
	if slices.Contains(direct, "*") {
		return env // a star works only alone
	}
	return setenv(setenv(env, "NO_PROXY", strings.Join(direct, ",")), "no_proxy", strings.Join(direct, ","))
}

func setenv(env []string, name, value string) []string {
	others := slices.DeleteFunc(env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
	return append(others, name+"="+value)
}
