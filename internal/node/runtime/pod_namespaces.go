//go:build linux

package runtime

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	"k8s.io/component-helpers/node/util/sysctl"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"proa.dev/proa/internal/node/runtime/mounts"
)

// A namespace is one kind, under its three names.
type namespace struct {
	name string // in /proc, and among the pod's mounts
	flag int
	kind specs.LinuxNamespaceType
}

const userNS, netNS, ipcNS, utsNS, pidNS = "user", "net", "ipc", "uts", "pid"

func namespaceOptions(config *cri.PodSandboxConfig) *cri.NamespaceOption {
	return config.GetLinux().GetSecurityContext().GetNamespaceOptions()
}

func (p *pod) hostNetwork() bool {
	return namespaceOptions(p.config).GetNetwork() == cri.NamespaceMode_NODE
}
func (p *pod) hostIPC() bool { return namespaceOptions(p.config).GetIpc() == cri.NamespaceMode_NODE }

// users returns the mappings of the pod's user namespace, or nil if it uses the node's.
func (p *pod) users() *cri.UserNamespace {
	if users := namespaceOptions(p.config).GetUsernsOptions(); users != nil && users.Mode == cri.NamespaceMode_POD {
		return users
	}
	return nil
}

type owner struct{ uid, gid int }

// root is who the pod's root user is on the node.
func (p *pod) root() owner {
	return owner{rootOf(p.users().GetUids()), rootOf(p.users().GetGids())}
}

func rootOf(mappings []*cri.IDMapping) int {
	for _, m := range mappings {
		if m.ContainerId == 0 {
			return int(m.HostId)
		}
	}
	return 0
}

// namespaces lists those that are the pod's own rather than the node's.
func (p *pod) namespaces() (own []namespace) {
	if p.users() != nil {
		own = append(own, namespace{userNS, unix.CLONE_NEWUSER, specs.UserNamespace})
	}
	if !p.hostNetwork() {
		own = append(own, namespace{netNS, unix.CLONE_NEWNET, specs.NetworkNamespace})
	}
	if !p.hostIPC() {
		own = append(own, namespace{ipcNS, unix.CLONE_NEWIPC, specs.IPCNamespace})
	}
	if !p.hostNetwork() || p.config.Hostname != "" {
		own = append(own, namespace{utsNS, unix.CLONE_NEWUTS, specs.UTSNamespace})
	}
	return own
}

// joinable lists the pod's namespaces for a container to join.
func (p *pod) joinable() (list []specs.LinuxNamespace) {
	for _, ns := range p.namespaces() {
		list = append(list, specs.LinuxNamespace{Type: ns.kind, Path: p.mounts.Path(ns.name)})
	}
	return list
}

// alive reports whether the pod's namespaces still exist. Every pod pins a UTS namespace, if only the node's.
func (p *pod) alive() bool { return p.mounts.Pinned(utsNS) }

// makeNamespaces creates the pod's namespaces on a thread, and pins them so that they outlive it.
func (s *service) makeNamespaces(p *pod) error {
	flags, names := 0, map[string]bool{utsNS: true}
	for _, ns := range p.namespaces() {
		flags, names[ns.name] = flags|ns.flag, true
	}
	pin := func(task string) error {
		for name := range names {
			if err := p.mounts.Pin(name, filepath.Join("/proc", task, "ns", name)); err != nil {
				return err
			}
		}
		return nil
	}
	if p.users() == nil {
		return mounts.OnThread(func() error {
			if err := unix.Unshare(flags); err != nil {
				return fmt.Errorf("create the pod's namespaces: %w", err)
			}
			return pin("thread-self")
		})
	}
	// Only a whole process can enter a user namespace, and it must make the others, so that the pod's root owns them.
	pause, err := s.pauseProgram()
	if err != nil {
		return err
	}
	holder, err := s.runner.Spawn([]string{pause}, &syscall.SysProcAttr{
		Cloneflags: uintptr(flags), GidMappingsEnableSetgroups: true,
		UidMappings: idMaps(p.users().Uids), GidMappings: idMaps(p.users().Gids),
	})
	if err != nil {
		return fmt.Errorf("create the pod's user namespace: %w", err)
	}
	defer holder.Signal(unix.SIGKILL)
	return pin(fmt.Sprint(holder.Pid))
}

func idMaps(mappings []*cri.IDMapping) (out []syscall.SysProcIDMap) {
	for _, m := range mappings {
		out = append(out, syscall.SysProcIDMap{ContainerID: int(m.ContainerId), HostID: int(m.HostId), Size: int(m.Length)})
	}
	return out
}

// configureNamespaces sets the host name and the sysctls, from inside.
func (p *pod) configureNamespaces() error {
	var paths []string
	for _, ns := range p.namespaces() {
		if ns.name != userNS {
			paths = append(paths, p.mounts.Path(ns.name))
		}
	}
	return mounts.InNamespaces(paths, func() error {
		if name := p.config.Hostname; name != "" {
			if err := unix.Sethostname([]byte(name)); err != nil {
				return invalid("hostname %q: %v; it may have at most 64 bytes", name, err)
			}
		}
		if !p.hostNetwork() { // as on other runtimes, any user may listen on port 80 and send a ping
			_ = setSysctl("net.ipv4.ip_unprivileged_port_start", "0")
			if p.users() == nil {
				_ = setSysctl("net.ipv4.ping_group_range", "0 2147483647")
			}
		}
		sysctls := p.config.GetLinux().GetSysctls()
		for _, name := range slices.Sorted(maps.Keys(sysctls)) {
			if err := p.asOwnerOf(name, func() error { return setSysctl(name, sysctls[name]) }); err != nil {
				return invalid("sysctl %s=%q: %v", name, sysctls[name], err)
			}
		}
		return nil
	})
}

// asOwnerOf runs do on this thread as the user who may write a sysctl. For IPC that is the pod's root, not the node's.
func (p *pod) asOwnerOf(name string, do func() error) error {
	if ns, _, _ := sysctl.GetNamespace(name); ns != sysctl.IPCNamespace || p.users() == nil {
		return do()
	}
	become := func(uid int) unix.Errno { // the library's call would change every thread
		_, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, ^uintptr(0), uintptr(uid), ^uintptr(0))
		return errno
	}
	if errno := become(p.root().uid); errno != 0 {
		return errno
	}
	defer func() { _ = become(0) }()
	return do()
}

// sysctlPath is a sysctl's file below /proc/sys. In a name, a slash stands for a dot, as in an interface's name.
func sysctlPath(name string) string {
	return strings.NewReplacer(".", "/", "/", ".").Replace(sysctl.NormalizeName(name))
}

func setSysctl(name, value string) error {
	f, err := os.OpenFile(filepath.Join("/proc/sys", sysctlPath(name)), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = f.WriteString(value)
	return err
}
