//go:build linux

package runtime

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"proa.dev/proa/internal/node/runtime/oci"
)

type security = cri.LinuxContainerSecurityContext

func id64(n int64) *cri.Int64Value { return &cri.Int64Value{Value: n} }

func TestSecurityContext(t *testing.T) {
	n := startNode(t)
	p := n.runPod(t)
	profile := filepath.Join(t.TempDir(), "profile.json")
	check(t, os.WriteFile(profile, []byte(`{"defaultAction":"SCMP_ACT_ALLOW","syscalls":[{"names":["mkdir","mkdirat"],"action":"SCMP_ACT_ERRNO"}]}`), 0o600))
	const useDisk = "mknod /dev/disk b 7 0; head -c0 /dev/disk"
	for _, c := range []struct {
		name, script, want string
		security           *security
	}{
		{"default capabilities", "grep CapEff /proc/1/status", "00000000a80425fb", &security{}},
		{"drop all, add one", "grep CapBnd /proc/1/status", "0000000000000400",
			&security{Capabilities: &cri.Capability{DropCapabilities: []string{"ALL"}, AddCapabilities: []string{"NET_BIND_SERVICE"}}}},
		{"user by name", "id; echo $HOME", "uid=65534(nobody) gid=65534(nogroup)", &security{RunAsUsername: "nobody"}},
		{"user and groups", "id -u; id -G; grep CapEff /proc/1/status", "1000\n2000 7\nCapEff:\t0000000000000000",
			&security{RunAsUser: id64(1000), RunAsGroup: id64(2000), SupplementalGroups: []int64{7}}},
		{"any user reopens its output", "echo hello >/dev/stdout", "hello", &security{RunAsUser: id64(1000)}},
		{"no file of ours", "ls /proc/1/fd; echo .", "0\n1\n2\n.", &security{}},
		{"read-only root", "touch /file", "Read-only", &security{ReadonlyRootfs: true}},
		{"no new privileges", "grep NoNewPrivs /proc/1/status", "1", &security{NoNewPrivs: true}},
		{"masked path", "wc -c </etc/passwd; echo .", "0\n.", &security{MaskedPaths: []string{"/etc/passwd", "/proc/acpi"}}},
		{"read-only path", "touch /tmp/file", "Read-only", &security{ReadonlyPaths: []string{"/tmp"}}},
		{"no devices", useDisk, "not permitted", &security{}},
		{"privileged", "mount -t tmpfs x /tmp && ls /dev/kmsg && echo done", "done", &security{Privileged: true}},
		{"default seccomp", "unshare -U true", "not permitted", &security{Seccomp: &cri.SecurityProfile{}}},
		{"no seccomp", "grep Seccomp: /proc/1/status", strings.Fields(strings.SplitAfter(read("/proc/self/status"), "Seccomp:")[1])[0], &security{}},
		{"local seccomp", "mkdir /new", "not permitted", &security{Seccomp: &cri.SecurityProfile{ProfileType: cri.SecurityProfile_Localhost, LocalhostRef: profile}}},
	} {
		t.Run(c.name, func(t *testing.T) { contains(t, "output", p.run(t, c.script, secured(c.security)), c.want) })
	}
	t.Run("exec is confined alike", func(t *testing.T) {
		id := p.start(t, "exec sleep 999", secured(&security{RunAsUser: id64(1000), NoNewPrivs: true, Seccomp: &cri.SecurityProfile{}}))
		const show = "grep -E '^(Uid|Gid|Groups|Cap|NoNewPrivs|Seccomp:)' "
		equal(t, "status", n.exec(t, id, show+"/proc/self/status"), n.exec(t, id, show+"/proc/1/status"))
	})
	for want, change := range map[string]with{
		"unable to find user ghost": secured(&security{RunAsUsername: "ghost"}),
		"run_as_group needs":        secured(&security{RunAsGroup: id64(1)}),
		"must be between":           secured(&security{SupplementalGroups: []int64{1 << 32}}),
		"CAP_FLY is unknown":        secured(&security{Capabilities: &cri.Capability{AddCapabilities: []string{"FLY"}}}),
		"appArmorProfile":           secured(&security{Apparmor: &cri.SecurityProfile{ProfileType: cri.SecurityProfile_Localhost, LocalhostRef: "nonesuch"}}),
		"seccompProfile":            secured(&security{Seccomp: &cri.SecurityProfile{ProfileType: cri.SecurityProfile_Localhost, LocalhostRef: "/nonesuch"}}),
		"leaves the pod's log":      func(c *cri.ContainerConfig) { c.LogPath = "../other.log" },
		"NUL":                       func(c *cri.ContainerConfig) { c.Envs = []*cri.KeyValue{{Key: "A", Value: []byte("a\x00b")}} },
		`mount option "suid"`:       mounted(&cri.Mount{ContainerPath: "/v", HostPath: t.TempDir(), MountOptions: []string{"suid"}}),
		"no subPath":                mounted(&cri.Mount{ContainerPath: "/v", Readonly: true, Image: &cri.ImageSpec{Image: busybox}, ImageSubPath: "../../../run"}),
	} {
		_, err := p.create(t, "true", change)
		contains(t, "refusal", err, want)
	}
}

func TestSandboxes(t *testing.T) {
	n := startNode(t)
	t.Run("what containers share", func(t *testing.T) {
		p := n.runPod(t, func(c *cri.PodSandboxConfig) {
			c.DnsConfig = &cri.DNSConfig{Servers: []string{"10.96.0.10"}, Searches: []string{"a", "b"}, Options: []string{"ndots:5"}}
			c.Linux.Sysctls = map[string]string{"kernel.shm_rmid_forced": "1", "net/ipv4/tcp_keepalive_time": "77"}
		})
		got := p.run(t, "echo note >/dev/shm/note; hostname; cat /etc/hostname /etc/resolv.conf /proc/sys/kernel/shm_rmid_forced /proc/sys/net/ipv4/tcp_keepalive_time; echo $$")
		equal(t, "settings", got, "web\nweb\nsearch a b\nnameserver 10.96.0.10\noptions ndots:5\n1\n77\n1")
		equal(t, "shared memory", p.run(t, "cat /dev/shm/note"), "note")
		contains(t, "address", p.run(t, "ip addr show eth0"), "inet "+p.status(t).Network.Ip+"/")
	})
	t.Run("the node's namespaces", func(t *testing.T) {
		p := n.runPod(t, func(c *cri.PodSandboxConfig) {
			c.Hostname, c.Linux.SecurityContext.NamespaceOptions = "", &cri.NamespaceOption{Network: cri.NamespaceMode_NODE, Ipc: cri.NamespaceMode_NODE, Pid: cri.NamespaceMode_NODE}
		})
		for _, ns := range []string{netNS, ipcNS, utsNS, pidNS} {
			// The sleep would outlive its container if nothing killed it.
			equal(t, ns, p.run(t, "sleep 999 & readlink /proc/self/ns/"+ns), must(os.Readlink("/proc/self/ns/"+ns))(t))
		}
	})
	t.Run("a shared process namespace", func(t *testing.T) {
		p := n.runPod(t, func(c *cri.PodSandboxConfig) { namespaceOptions(c).Pid = cri.NamespaceMode_POD })
		first := p.start(t, "(true &); echo up; exec sleep 999")
		n.prints(t, first, "up")
		eventually(t, "the orphan is reaped", func() bool { return p.run(t, "exec ps -o comm") == "COMMAND\npause\nsleep\nps" })
	})
	t.Run("a debugger joins its target", func(t *testing.T) {
		p := n.runPod(t)
		target := &cri.NamespaceOption{Pid: cri.NamespaceMode_TARGET, TargetId: p.start(t, "exec sleep 999")}
		contains(t, "processes", p.run(t, "ps", secured(&security{NamespaceOptions: target})), "sleep 999")
	})
	t.Run("a user namespace", func(t *testing.T) {
		ids := []*cri.IDMapping{{HostId: 1 << 20, Length: 65536}}
		p := n.runPod(t, func(c *cri.PodSandboxConfig) {
			namespaceOptions(c).UsernsOptions = &cri.UserNamespace{Uids: ids, Gids: ids}
			c.Linux.Sysctls = map[string]string{"kernel.shm_rmid_forced": "1", "net.ipv4.tcp_keepalive_time": "77"}
		})
		volume := t.TempDir()
		got := p.run(t, "xargs </proc/self/uid_map; touch /etc/new /v/new /dev/shm/new; stat -c %u /bin/busybox /v /etc/hosts /image/bin; cat /proc/sys/kernel/shm_rmid_forced",
			secured(&security{MaskedPaths: []string{"/proc/kcore", "/sys/firmware"}, ReadonlyPaths: []string{"/proc/sys"}}),
			mounted(&cri.Mount{ContainerPath: "/v", HostPath: volume, UidMappings: ids, GidMappings: ids}, &cri.Mount{ContainerPath: "/image", Readonly: true, Image: &cri.ImageSpec{Image: busybox}}))
		equal(t, "inside", got, "0 1048576 65536\n0\n0\n0\n0\n1")
		var stat unix.Stat_t
		check(t, unix.Stat(volume+"/new", &stat))
		equal(t, "owner on the node", stat.Uid, 0)
		shared := p.start(t, "exec sleep 999", secured(&security{NamespaceOptions: &cri.NamespaceOption{}}))
		equal(t, "exec", n.exec(t, shared, "id -u; cat /proc/1/comm"), "0\npause")
	})
	for want, change := range map[string]func(*cri.PodSandboxConfig){
		"belongs to no": func(c *cri.PodSandboxConfig) { c.Linux.Sysctls = map[string]string{"vm.nonesuch": "1"} },
		"not a valid":   func(c *cri.PodSandboxConfig) { c.Linux.Sysctls = map[string]string{"net.//.vm.nonesuch": "1"} },
		"no such file":  func(c *cri.PodSandboxConfig) { c.Linux.Sysctls = map[string]string{"net.nonesuch": "1"} },
		"white space":   func(c *cri.PodSandboxConfig) { c.DnsConfig.Searches = []string{"a\nnameserver 10.0.0.1"} },
		"cgroup_parent": func(c *cri.PodSandboxConfig) { c.Linux.CgroupParent = "/a/../../b" },
	} {
		_, err := n.RunPodSandbox(t.Context(), &cri.RunPodSandboxRequest{Config: n.podConfig(change)})
		contains(t, "refusal", err, want)
	}
}

// tmpfs mounts a file system, after the daemon has started, as an agent does for a volume.
func tmpfs(t *testing.T, dir string, propagation uintptr) string {
	check(t, os.MkdirAll(dir, 0o755))
	check(t, unix.Mount("tmpfs", dir, "tmpfs", 0, ""))
	t.Cleanup(func() { check(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	check(t, unix.Mount("", dir, "", propagation, ""))
	check(t, os.WriteFile(dir+"/name", []byte(filepath.Base(dir)+"\n"), 0o644))
	return dir
}

func TestVolumes(t *testing.T) {
	n := startNode(t)
	p := n.runPod(t)
	outer := tmpfs(t, t.TempDir()+"/outer", unix.MS_PRIVATE)
	inner := tmpfs(t, outer+"/inner", unix.MS_PRIVATE)
	shared := tmpfs(t, t.TempDir()+"/shared", unix.MS_SHARED)

	equal(t, "a child listed before its parent", p.run(t, "cat /a/b/name",
		mounted(&cri.Mount{ContainerPath: "/a/b", HostPath: inner}, &cri.Mount{ContainerPath: "/a", HostPath: shared})), "inner")
	const write = "for d in /v /v/inner; do touch $d/x 2>/dev/null; echo $?; done"
	equal(t, "read-only", p.run(t, write, mounted(&cri.Mount{ContainerPath: "/v", HostPath: outer, Readonly: true})), "1\n0")
	equal(t, "recursively", p.run(t, write, mounted(&cri.Mount{ContainerPath: "/v", HostPath: outer, Readonly: true, RecursiveReadOnly: true})), "1\n1")
	contains(t, "noexec", p.run(t, "cp /bin/busybox /v/true; /v/true", mounted(&cri.Mount{ContainerPath: "/v", HostPath: outer, MountOptions: []string{"noexec"}})), "denied")
	equal(t, "an image", p.run(t, "ls /v; touch /v/x", mounted(&cri.Mount{ContainerPath: "/v", Readonly: true, Image: &cri.ImageSpec{Image: busybox}, ImageSubPath: "etc"})),
		"group\npasswd\ntouch: /v/x: Read-only file system")
	equal(t, "a device", p.run(t, "head -c3 /dev/blank | wc -c", func(c *cri.ContainerConfig) {
		c.Devices = []*cri.Device{{HostPath: "/dev/zero", ContainerPath: "/dev/blank", Permissions: "r"}}
	}), "3")

	check(t, os.MkdirAll("/run/cdi", 0o755))
	check(t, os.WriteFile("/run/cdi/test.json", []byte(`{"cdiVersion": "0.5.0", "kind": "example.test/gpu", "devices": [{"name": "first",
		"containerEdits": {"env": ["GPU=1"], "deviceNodes": [{"path": "/dev/gpu", "hostPath": "/dev/zero"}]}}]}`), 0o600))
	claiming := func(name string) with {
		return func(c *cri.ContainerConfig) { c.CDIDevices = []*cri.CDIDevice{{Name: name}} }
	}
	equal(t, "a CDI device", p.run(t, "head -c$GPU /dev/gpu | wc -c", claiming("example.test/gpu=first")), "1")
	_, err := p.create(t, "true", claiming("example.test/gpu=second"))
	contains(t, "an unknown one", err, "gpu=second")

	propagating := func(dir string, how cri.MountPropagation) with {
		return mounted(&cri.Mount{ContainerPath: "/v", HostPath: dir, Propagation: how})
	}
	_, err = p.create(t, "true", propagating(outer, cri.MountPropagation_PROPAGATION_HOST_TO_CONTAINER))
	contains(t, "from a private mount", err, "mount --make-rshared "+outer)
	follower := p.start(t, "exec sleep 999", propagating(shared, cri.MountPropagation_PROPAGATION_HOST_TO_CONTAINER))
	loner := p.start(t, "exec sleep 999", propagating(shared, cri.MountPropagation_PROPAGATION_PRIVATE))
	p.run(t, "mkdir /v/late; mount -t tmpfs x /v/late; echo hello >/v/late/file", propagating(shared, cri.MountPropagation_PROPAGATION_BIDIRECTIONAL), secured(&security{Privileged: true}))
	const look = "cat /v/late/file 2>/dev/null"
	equal(t, "node, follower and loner", fmt.Sprintf("%q", []string{read(shared + "/late/file"), n.exec(t, follower, look), n.exec(t, loner, look)}), `["hello\n" "hello" ""]`)
}

func TestCgroupV2MountedBesideV1(t *testing.T) {
	const hybrid = "/sys/fs/cgroup/unified"
	if program := must(oci.Find())(t); filepath.Base(program) != "crun" || read("/sys/fs/cgroup/cgroup.controllers") != "" {
		t.Skip("only crun on cgroup v1 minds")
	}
	check(t, os.Mkdir(hybrid, 0o755))
	check(t, unix.Mount("cgroup2", hybrid, "cgroup2", 0, ""))
	t.Cleanup(func() { check(t, errors.Join(unix.Unmount(hybrid, unix.MNT_DETACH), os.Remove(hybrid))) })
	check(t, unix.Mount("", hybrid, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, "")) // it is the machine's own

	volume := t.TempDir() + "/late"
	n := startNode(t)
	p := n.runPod(t)
	equal(t, "the first container", p.run(t, "echo ran"), "ran")
	id := p.start(t, "exec sleep 999", mounted(&cri.Mount{ContainerPath: "/v", HostPath: tmpfs(t, volume, unix.MS_PRIVATE)}))
	equal(t, "a volume mounted since", n.exec(t, id, "cat /v/name"), "late")
	if _, err := os.Stat(hybrid + "/cgroup.procs"); err != nil {
		t.Errorf("the node lost its mount: %v", err)
	}
}
