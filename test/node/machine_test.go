//go:build linux

package node

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/godbus/dbus/v5"
	"github.com/opencontainers/cgroups"
	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"proa.dev/proa/internal/node"
	"proa.dev/proa/internal/node/runtime"
	"proa.dev/proa/internal/server/servertest"
)

// cgroupFile returns the path of a file of a cgroup, given its names in v2 and in v1.
func cgroupFile(group, v2, v1 string) string {
	if cgroups.IsCgroup2UnifiedMode() {
		return filepath.Join("/sys/fs/cgroup", group, v2)
	}
	controller, _, _ := strings.Cut(v1, ".")
	return filepath.Join("/sys/fs/cgroup", controller, group, v1)
}

// limitHost limits the cgroup of the tests' own host to what it uses now, and room more.
func limitHost(t *testing.T, limitFile, usageFile string, room int) {
	before := must(os.ReadFile(limitFile))(t)
	used := must(strconv.Atoi(strings.TrimSpace(string(must(os.ReadFile(usageFile))(t)))))(t)
	if err := os.WriteFile(limitFile, fmt.Append(nil, used+room), 0); err != nil {
		t.Skip("this machine doesn't let a host limit itself:", err)
	}
	t.Cleanup(func() { check(t, os.WriteFile(limitFile, before, 0)) })
}

func TestEviction(t *testing.T) {
	for _, test := range []struct {
		condition, threshold, hog string
		confine                   func(*testing.T, *node.Config)
	}{
		{"MemoryPressure", "memory.available<1750Mi", "dd if=/dev/zero of=/memory/big bs=1M count=1500", func(t *testing.T, _ *node.Config) {
			limitHost(t, cgroupFile("/", "memory.max", "memory.limit_in_bytes"), cgroupFile("/", "memory.current", "memory.usage_in_bytes"), 2<<30)
		}},
		{"PIDPressure", "pid.available<800", "for i in $(seq 300); do sleep 999 & done", func(t *testing.T, _ *node.Config) {
			limitHost(t, cgroupFile("/", "pids.max", "pids.max"), cgroupFile("/", "pids.current", "pids.current"), 1000)
		}},
		// What fills the disk is the pod's log, which has to go with it or the bystander would be next.
		{"DiskPressure", "nodefs.available<90%", "seq 50000", func(t *testing.T, c *node.Config) {
			check(t, unix.Mount("tmpfs", c.Dir, "tmpfs", 0, "size=16m"))
			c.Options.LogMaxSize = "10Mi"
		}},
	} {
		t.Run(test.condition, func(t *testing.T) {
			c := startCluster(t, func(c *node.Config) {
				c.Options.EvictionHard = []string{test.threshold}
				test.confine(t, c)
			})
			c.create(t, "bystander", `containers: [{name: main}]`)
			c.await(t, "bystander", ready)
			c.create(t, "hog", `
volumes: [{name: memory, emptyDir: {medium: Memory}}]
containers: [{name: main, args: ["trap 'exit 0' TERM; (`+test.hog+`) & `+idle+`"], volumeMounts: [{name: memory, mountPath: /memory}]}]`)
			c.await(t, "hog", "phase: Failed", "reason: Evicted", "low on resource", "type: DisruptionTarget")
			c.awaitPath(t, "/api/v1/nodes/worker", `"type":"`+test.condition+`","status":"True"`)
			c.create(t, "latecomer", `containers: [{name: main}]`)
			c.await(t, "latecomer", "phase: Failed", test.condition)
			c.await(t, "bystander", ready)
			if left := must(filepath.Glob(c.node.Dir + "/logs/*hog*"))(t); len(left) > 0 {
				t.Errorf("the evicted pod still has %q", left)
			}
		})
	}
}

func TestPodLimitsWithAnOutsideRuntime(t *testing.T) {
	c := startCluster(t, func(c *node.Config) {
		check(t, runtime.Ensure(t.Context(), c.Runtime))
		c.CRISocket = c.Runtime.Socket() // it leaves alone a cgroup that its agent has made
	})
	pod := c.create(t, "pair", `{resources: {limits: {memory: 64Mi}}, containers: [{name: a}, {name: b}]}`)
	c.await(t, "pair", ready)
	limit := cgroupFile("/kubepods/burstable/pod"+string(pod.UID), "memory.max", "memory.limit_in_bytes")
	check(t, lacks(string(must(os.ReadFile(limit))(t)), fmt.Sprint(64<<20)))
	c.restartNode(t)
	must(c.pods.Patch(t.Context(), "pair", types.MergePatchType, []byte(`{"spec":{"resources":{"limits":{"memory":"96Mi"}}}}`), metav1.PatchOptions{}, "resize"))(t)
	servertest.Eventually(t, func() error { return lacks(string(must(os.ReadFile(limit))(t)), fmt.Sprint(96<<20)) })
	c.deleteAndWait(t, "pair")
	servertest.Eventually(t, func() error { _, err := os.Stat(limit); return lacks(fmt.Sprint(err), "no such file") })
}

// startLogind stands in for systemd-logind on a bus of its own. It sends the ends that it keeps of the locks that it hands out.
func startLogind(t *testing.T) (announce func(shuttingDown bool), locks chan *os.File) {
	if _, err := exec.LookPath("dbus-daemon"); err != nil {
		t.Skip(err)
	}
	daemon := exec.CommandContext(t.Context(), "dbus-daemon", "--session", "--print-address", "--address=unix:dir=/run")
	out := must(daemon.StdoutPipe())(t)
	check(t, daemon.Start())
	t.Cleanup(func() { _ = daemon.Wait() })
	t.Setenv("DBUS_SYSTEM_BUS_ADDRESS", strings.TrimSpace(must(bufio.NewReader(out).ReadString('\n'))(t)))

	const path, manager = "/org/freedesktop/login1", "org.freedesktop.login1.Manager"
	bus, locks := must(dbus.ConnectSystemBus(dbus.WithContext(t.Context())))(t), make(chan *os.File, 4)
	check(t, bus.ExportMethodTable(map[string]any{"Inhibit": func(_, _, _, _ string) (dbus.UnixFD, *dbus.Error) {
		var pipe [2]int
		if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
			return 0, dbus.MakeFailedError(err)
		}
		locks <- os.NewFile(uintptr(pipe[0]), "lock")
		locks <- os.NewFile(uintptr(pipe[1]), "our copy")
		return dbus.UnixFD(pipe[1]), nil
	}}, path, manager))
	check(t, bus.ExportMethodTable(map[string]any{"Get": func(_, _ string) (dbus.Variant, *dbus.Error) {
		return dbus.MakeVariant(uint64(time.Hour.Microseconds())), nil
	}}, path, "org.freedesktop.DBus.Properties"))
	must(bus.RequestName("org.freedesktop.login1", 0))(t)
	return func(is bool) { check(t, bus.Emit(path, manager+".PrepareForShutdown", is)) }, locks
}

func TestGracefulShutdown(t *testing.T) {
	announce, locks := startLogind(t)
	c := startCluster(t, func(c *node.Config) {
		c.Options.ShutdownGrace, c.Options.ShutdownGraceCritical = 2*time.Minute, time.Minute
	})
	record := filepath.Join(t.TempDir(), "record")
	for name, more := range map[string][2]string{"app": {"sleep 0.5", ""}, "system": {"true", "system-node-critical"}} {
		c.create(t, name, fmt.Sprintf(`
priorityClassName: %q
volumes: [{name: v, hostPath: {path: %s, type: FileOrCreate}}]
containers: [{name: main, args: ["trap '%s; echo %s >> /v; exit 0' TERM; sleep 3600 & wait"], volumeMounts: [{name: v, mountPath: /v}]}]`, more[1], record, more[0], name))
		c.await(t, name, ready)
	}
	check(t, os.WriteFile(c.node.Options.StaticPodDir+"/own.yaml", must(yaml.Marshal(manifest(t, "own", `containers: [{name: main}]`)))(t), 0o600))
	c.await(t, "own-worker", ready)

	lock, ours := <-locks, <-locks
	defer lock.Close()
	announce(true)
	c.awaitPath(t, "/api/v1/nodes/worker", "node is shutting down")
	check(t, ours.Close())
	must(io.ReadAll(lock))(t) // which returns once the node lets go
	check(t, lacks(string(must(os.ReadFile(record))(t)), "app\nsystem\n"))
	c.await(t, "app", "phase: Failed", "reason: Terminated", "type: DisruptionTarget")
	c.awaitGone(t, "own-worker")
	c.create(t, "late", `containers: [{name: main}]`)
	c.await(t, "late", "phase: Failed", "NodeShutdown")

	announce(false)
	c.awaitPath(t, "/api/v1/nodes/worker", "KubeletReady")
	c.await(t, "own-worker", ready)
}
