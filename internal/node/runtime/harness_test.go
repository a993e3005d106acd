//go:build linux

package runtime

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"proa.dev/proa/internal/testenv"
)

func TestMain(m *testing.M) {
	Main()
	testenv.Isolate(m)
}

const busybox = "example.test/busybox:1"

// A node is a real daemon, and a client of it. Its clean-up checks that the daemon leaves nothing behind.
type node struct {
	cri.RuntimeServiceClient
	cri.ImageServiceClient
	config Config
	logs   string
}

func startNode(t testing.TB) *node {
	t.Helper()
	n := &node{config: Config{Dir: t.TempDir(), RunDir: must(os.MkdirTemp("/run", ""))(t)}, logs: t.TempDir()}
	must(Import(t.Context(), n.config, testenv.BusyboxImage(t, busybox)))(t)
	before := footprint(t)
	t.Cleanup(func() {
		check(t, Shutdown(context.Background(), n.config))
		var left []string
		if !happens(func() bool {
			left = slices.DeleteFunc(footprint(t), func(thing string) bool { return slices.Contains(before, thing) })
			return len(left) == 0
		}) {
			t.Errorf("the runtime left %q behind", left)
		}
		if log := read(n.config.logFile()); log != "" {
			t.Errorf("the daemon complained:\n%s", log)
		}
	})
	n.connect(t)
	must(n.UpdateRuntimeConfig(t.Context(), &cri.UpdateRuntimeConfigRequest{
		RuntimeConfig: &cri.RuntimeConfig{NetworkConfig: &cri.NetworkConfig{PodCidr: "10.244.0.0/24"}},
	}))(t)
	return n
}

func (n *node) connect(t testing.TB) {
	t.Helper()
	check(t, Ensure(t.Context(), n.config))
	conn := must(grpc.NewClient("unix://"+n.config.Socket(), grpc.WithTransportCredentials(insecure.NewCredentials())))(t)
	t.Cleanup(func() { conn.Close() })
	n.RuntimeServiceClient, n.ImageServiceClient = cri.NewRuntimeServiceClient(conn), cri.NewImageServiceClient(conn)
}

func (n *node) killDaemon(t testing.TB) {
	pid := daemonPid(n.config)
	if pid == 0 {
		t.Fatal("no daemon answers")
	}
	check(t, unix.Kill(pid, unix.SIGKILL))
	eventually(t, "the daemon dies", func() bool { return unix.Kill(pid, 0) != nil })
}

// footprint lists the mounts, cgroups, processes and links of the tests' host.
func footprint(t testing.TB) []string {
	var all []string
	for _, m := range must(mountinfo.GetMounts(nil))(t) {
		all = append(all, m.Mountpoint)
	}
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != "/sys/fs/cgroup/init" {
			all = append(all, path)
		}
		return nil
	})
	for _, link := range must(net.Interfaces())(t) {
		all = append(all, link.Name)
	}
	return append(all, must(filepath.Glob("/proc/[0-9]*"))(t)...)
}

type sandbox struct {
	*node
	id     string
	config *cri.PodSandboxConfig
}

func (n *node) podConfig(changes ...func(*cri.PodSandboxConfig)) *cri.PodSandboxConfig {
	uid := rand.Text()
	config := &cri.PodSandboxConfig{
		Metadata: &cri.PodSandboxMetadata{Name: "web", Namespace: "default", Uid: uid},
		Hostname: "web", LogDirectory: filepath.Join(n.logs, uid), DnsConfig: &cri.DNSConfig{},
		Linux: &cri.LinuxPodSandboxConfig{
			CgroupParent:    "/kubepods/burstable/pod" + uid,
			SecurityContext: &cri.LinuxSandboxSecurityContext{NamespaceOptions: &cri.NamespaceOption{Pid: cri.NamespaceMode_CONTAINER}},
		},
	}
	for _, change := range changes {
		change(config)
	}
	return config
}

func (n *node) runPod(t testing.TB, changes ...func(*cri.PodSandboxConfig)) *sandbox {
	t.Helper()
	config := n.podConfig(changes...)
	return &sandbox{n, must(n.RunPodSandbox(t.Context(), &cri.RunPodSandboxRequest{Config: config}))(t).PodSandboxId, config}
}

func (p *sandbox) status(t testing.TB) *cri.PodSandboxStatus {
	return must(p.PodSandboxStatus(t.Context(), &cri.PodSandboxStatusRequest{PodSandboxId: p.id}))(t).Status
}

// with changes a container's configuration.
type with = func(*cri.ContainerConfig)

func secured(security *cri.LinuxContainerSecurityContext) with {
	return func(c *cri.ContainerConfig) {
		security.NamespaceOptions = cmp.Or(security.NamespaceOptions, c.Linux.SecurityContext.NamespaceOptions)
		c.Linux.SecurityContext = security
	}
}

func mounted(mounts ...*cri.Mount) with { return func(c *cri.ContainerConfig) { c.Mounts = mounts } }

func (p *sandbox) create(t testing.TB, script string, changes ...with) (string, error) {
	name := rand.Text()
	config := &cri.ContainerConfig{
		Metadata: &cri.ContainerMetadata{Name: name}, Image: &cri.ImageSpec{Image: busybox},
		Command: []string{"sh", "-c", script}, LogPath: name + "/0.log",
		Linux: &cri.LinuxContainerConfig{SecurityContext: &cri.LinuxContainerSecurityContext{NamespaceOptions: namespaceOptions(p.config)}},
	}
	for _, change := range changes {
		change(config)
	}
	resp, err := p.CreateContainer(t.Context(), &cri.CreateContainerRequest{PodSandboxId: p.id, Config: config})
	return resp.GetContainerId(), err
}

func (p *sandbox) start(t testing.TB, script string, changes ...with) string {
	t.Helper()
	id := must(p.create(t, script, changes...))(t)
	must(p.StartContainer(t.Context(), &cri.StartContainerRequest{ContainerId: id}))(t)
	return id
}

// run returns what a script prints.
func (p *sandbox) run(t testing.TB, script string, changes ...with) string {
	t.Helper()
	id := p.start(t, "exec 2>&1; "+script, changes...)
	p.exited(t, id)
	return strings.TrimSpace(p.output(t, id))
}

func (n *node) statusOf(t testing.TB, id string) *cri.ContainerStatus {
	t.Helper()
	return must(n.ContainerStatus(t.Context(), &cri.ContainerStatusRequest{ContainerId: id}))(t).Status
}

func (n *node) exited(t testing.TB, id string) *cri.ContainerStatus {
	t.Helper()
	eventually(t, "the container exits", func() bool { return n.statusOf(t, id).State == cri.ContainerState_CONTAINER_EXITED })
	return n.statusOf(t, id)
}

func (n *node) output(t testing.TB, id string) string { return logText(t, n.statusOf(t, id).LogPath) }

func (n *node) prints(t testing.TB, id, text string) {
	t.Helper()
	eventually(t, "the container prints "+text, func() bool { return strings.Contains(n.output(t, id), text) })
}

func (n *node) exec(t testing.TB, id, script string) string {
	t.Helper()
	resp := must(n.ExecSync(t.Context(), &cri.ExecSyncRequest{ContainerId: id, Cmd: []string{"sh", "-c", script}}))(t)
	return strings.TrimSpace(string(resp.Stdout) + string(resp.Stderr))
}

func logText(t testing.TB, path string) string {
	var text strings.Builder
	for record := range strings.Lines(read(path)) {
		if !strings.HasSuffix(record, "\n") {
			break // still being written
		}
		fields := strings.SplitN(record, " ", 4)
		must(time.Parse(time.RFC3339Nano, fields[0]))(t)
		if fields[2] == "P" {
			fields[3] = strings.TrimSuffix(fields[3], "\n")
		}
		text.WriteString(fields[3])
	}
	return text.String()
}

func read(path string) string {
	data, _ := os.ReadFile(path)
	return string(data)
}

func happens(condition func() bool) bool {
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if condition() {
			return true
		}
	}
	return false
}

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	if !happens(condition) {
		t.Fatalf("timed out waiting until %s", what)
	}
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.2000q, want %.2000q", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func contains(t testing.TB, what string, got any, want string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(got), want) {
		t.Errorf("%s: got %q, want it to hold %q", what, fmt.Sprint(got), want)
	}
}
