//go:build linux

// Package spec translates a CRI container into the OCI specification that crun or runc starts.
// Whatever this node can't enforce is refused here, with the name of the field.
package spec

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"proa.dev/proa/internal/node/runtime/image"
	"proa.dev/proa/internal/node/runtime/oci"
)

// version is old because crun 1.8, which Debian 12 ships, rejects later ones. We use nothing that they add.
const version = "1.0.2"

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// A Container is a CRI container together with what has been prepared for it.
type Container struct {
	Config     *cri.ContainerConfig
	Image      image.Defaults
	Rootfs     string
	Cgroup     string
	Hostname   string
	Namespaces []specs.LinuxNamespace // without a path, a new one; if not listed, the node's
	Users      *cri.UserNamespace     // nil for the node's
	Mounts     []*cri.Mount           // in place of Config's, each with a host path that exists
}

func (c Container) security() *cri.LinuxContainerSecurityContext {
	return c.Config.GetLinux().GetSecurityContext()
}

// Build returns the specification of c on this host.
func (h *Host) Build(c Container) (*specs.Spec, error) {
	s := &specs.Spec{
		Version: version,
		Root:    &specs.Root{Path: c.Rootfs, Readonly: c.security().GetReadonlyRootfs()},
		Process: &specs.Process{
			Terminal: c.Config.GetTty(),
			Cwd:      path.Join("/", cmp.Or(c.Config.GetWorkingDir(), c.Image.WorkingDir)),
			Rlimits:  []specs.POSIXRlimit{{Type: "RLIMIT_NOFILE", Soft: h.OpenFiles, Hard: h.OpenFiles}},
			// Lowering a score takes a capability that a node inside a container may lack.
			OOMScoreAdj: new(max(int(c.Config.GetLinux().GetResources().GetOomScoreAdj()), h.LowestOOMScore)),
		},
		Linux: &specs.Linux{
			CgroupsPath: c.Cgroup,
			Namespaces:  append([]specs.LinuxNamespace{{Type: specs.MountNamespace}}, c.Namespaces...),
			UIDMappings: idMappings(c.Users.GetUids()), GIDMappings: idMappings(c.Users.GetGids()),
		},
	}
	if h.CgroupV2 && !c.security().GetPrivileged() {
		s.Linux.Namespaces = append(s.Linux.Namespaces, specs.LinuxNamespace{Type: specs.CgroupNamespace})
	}
	// Capabilities come before seccomp, whose default profile depends on them.
	for _, step := range []func(*specs.Spec, Container) error{
		setCommand, setEnvironment, setUser, setMounts, setDevices, setCDIDevices, h.setCapabilities, h.setConfinement,
	} {
		if err := step(s, c); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// setCommand follows Kubernetes' rule: a command replaces all that the image says, and arguments only its arguments.
func setCommand(s *specs.Spec, c Container) error {
	command, args := c.Config.GetCommand(), c.Config.GetArgs()
	if len(command) == 0 {
		if len(args) == 0 {
			args = c.Image.Cmd
		}
		if command = c.Image.Entrypoint; len(command) == 1 && command[0] == "" { // how a Dockerfile clears it
			command = nil
		}
	}
	s.Process.Args = append(append(s.Process.Args, command...), args...)
	if len(s.Process.Args) == 0 {
		return errors.New("no command: the image has no entrypoint, so the container must set one")
	}
	return CheckCommand(s.Process.Args)
}

// CheckCommand refuses a command that would be cut short on its way to the kernel.
func CheckCommand(command []string) error {
	for _, arg := range command {
		if strings.ContainsRune(arg, 0) {
			return fmt.Errorf("argument %q holds a NUL byte", arg)
		}
	}
	return nil
}

func setEnvironment(s *specs.Spec, c Container) error {
	var env []string
	position := map[string]int{}
	set := func(variable string) {
		name, _, ok := strings.Cut(variable, "=")
		if i, seen := position[name]; ok && seen {
			env[i] = variable
		} else if ok {
			position[name], env = len(env), append(env, variable)
		}
	}
	set("PATH=" + defaultPath)
	for _, variable := range c.Image.Env {
		set(variable)
	}
	set("HOSTNAME=" + c.Hostname)
	for _, kv := range c.Config.GetEnvs() {
		if kv.Key == "" || strings.ContainsAny(kv.Key, "=\x00") || strings.ContainsRune(string(kv.Value), 0) {
			return fmt.Errorf("environment variable %q: a name can't be empty or hold '=', and neither name nor value can hold a NUL byte", kv.Key)
		}
		set(kv.Key + "=" + string(kv.Value))
	}
	if s.Process.Env = env; c.Config.GetTty() {
		s.Process.Env = oci.WithDefault(env, "TERM", "xterm")
	}
	return nil
}

func idMappings(mappings []*cri.IDMapping) (out []specs.LinuxIDMapping) {
	for _, m := range mappings {
		out = append(out, specs.LinuxIDMapping{ContainerID: m.ContainerId, HostID: m.HostId, Size: m.Length})
	}
	return out
}

// The real-time signals as C libraries number them, and as CRI does.
const realTimeMin, realTimeMax = 34, 64

// StopSignal returns the signal that asks a container to stop: the pod's choice, or the image's, or SIGTERM.
func StopSignal(config *cri.ContainerConfig, defaults image.Defaults) (cri.Signal, error) {
	if chosen := config.GetStopSignal(); chosen != cri.Signal_SIGNAL_RUNTIME_DEFAULT {
		if SignalNumber(chosen) == 0 {
			return 0, fmt.Errorf("unknown stop signal %v", chosen)
		}
		return chosen, nil
	}
	name := strings.TrimPrefix(strings.ToUpper(cmp.Or(defaults.StopSignal, "TERM")), "SIG")
	name = "SIGNAL_SIG" + strings.NewReplacer("+", "PLUS", "-", "MINUS").Replace(name)
	number, _ := strconv.Atoi(defaults.StopSignal)
	for signal := cri.Signal_SIGNAL_SIGABRT; signal <= cri.Signal_SIGNAL_SIGRTMAX; signal++ {
		if signal.String() == name || number > 0 && SignalNumber(signal) == unix.Signal(number) {
			return signal, nil
		}
	}
	return 0, fmt.Errorf("the image's stop signal %q is unknown", defaults.StopSignal)
}

// SignalNumber returns the kernel's number for a signal, or zero.
func SignalNumber(signal cri.Signal) unix.Signal {
	if number := int(signal-cri.Signal_SIGNAL_SIGRTMIN) + realTimeMin; number >= realTimeMin && number <= realTimeMax {
		return unix.Signal(number)
	}
	aliases := strings.NewReplacer("SIGNAL_", "", "SIGCLD", "SIGCHLD", "SIGIOT", "SIGABRT", "SIGPOLL", "SIGIO")
	return unix.SignalNum(aliases.Replace(signal.String()))
}
