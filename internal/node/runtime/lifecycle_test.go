//go:build linux

package runtime

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func TestLifecycle(t *testing.T) {
	n := startNode(t)
	equal(t, "the socket's mode", must(os.Stat(n.config.Socket()))(t).Mode().Perm(), 0o600)

	t.Run("each step is an event", func(t *testing.T) {
		events := must(n.GetContainerEvents(t.Context(), &cri.GetEventsRequest{}))(t)
		must(events.Header())(t)
		p := n.runPod(t)
		id := p.start(t, "echo out; echo err >&2; exit 3")
		expect := func(id string, kind cri.ContainerEventType) *cri.ContainerEventResponse {
			event := must(events.Recv())(t)
			equal(t, "event", event.ContainerId+event.ContainerEventType.String(), id+kind.String())
			return event
		}
		expect(p.id, cri.ContainerEventType_CONTAINER_STARTED_EVENT)
		expect(id, cri.ContainerEventType_CONTAINER_CREATED_EVENT)
		expect(id, cri.ContainerEventType_CONTAINER_STARTED_EVENT)
		st := expect(id, cri.ContainerEventType_CONTAINER_STOPPED_EVENT).ContainersStatuses[0]
		equal(t, "outcome", fmt.Sprint(st.ExitCode, st.Reason), "3Error")
		contains(t, "log", read(st.LogPath), " stdout F out\n")
		contains(t, "log", read(st.LogPath), " stderr F err\n")
		for range 2 {
			must(n.RemovePodSandbox(t.Context(), &cri.RemovePodSandboxRequest{PodSandboxId: p.id}))(t)
		}
		expect(p.id, cri.ContainerEventType_CONTAINER_STOPPED_EVENT)
		expect(id, cri.ContainerEventType_CONTAINER_DELETED_EVENT)
		expect(p.id, cri.ContainerEventType_CONTAINER_DELETED_EVENT)
		if left := fmt.Sprint(footprint(t), must(filepath.Glob(n.config.Dir+"/*/*"))(t)); strings.Contains(left, p.id) || strings.Contains(left, id) || strings.Contains(left, p.config.Metadata.Uid) {
			t.Errorf("the pod left something among %s", left)
		}
	})

	p := n.runPod(t)
	t.Run("a failed start says why", func(t *testing.T) {
		id := must(p.create(t, "", func(c *cri.ContainerConfig) { c.Command = []string{"nonesuch"} }))(t)
		_, err := n.StartContainer(t.Context(), &cri.StartContainerRequest{ContainerId: id})
		contains(t, "error", err, "nonesuch")
		equal(t, "reason", n.exited(t, id).Reason, "StartError")
	})
	t.Run("the stop signal comes first", func(t *testing.T) {
		id := p.start(t, "trap 'exit 7' USR1; echo up; sleep 999 & wait", func(c *cri.ContainerConfig) { c.StopSignal = cri.Signal_SIGNAL_SIGUSR1 })
		n.prints(t, id, "up")
		must(n.StopContainer(t.Context(), &cri.StopContainerRequest{ContainerId: id, Timeout: 60}))(t)
		equal(t, "exit code", n.statusOf(t, id).ExitCode, 7)
	})
	t.Run("SIGKILL follows", func(t *testing.T) {
		id := p.start(t, "exec sleep 999")
		must(n.StopContainer(t.Context(), &cri.StopContainerRequest{ContainerId: id, Timeout: 1}))(t)
		equal(t, "exit code", n.statusOf(t, id).ExitCode, 137)
	})
	t.Run("a name is taken once", func(t *testing.T) {
		_, err := n.RunPodSandbox(t.Context(), &cri.RunPodSandboxRequest{Config: p.config})
		equal(t, "code", status.Code(err), codes.AlreadyExists)
	})
	t.Run("long and unfinished lines", func(t *testing.T) {
		id := p.start(t, "head -c 40000 /dev/zero | tr '\\0' x; echo; printf prompt; exec sleep 999")
		n.prints(t, id, "prompt")
		equal(t, "output", n.output(t, id), strings.Repeat("x", 40000)+"\nprompt")
	})
	t.Run("a rotated log goes on in a new file", func(t *testing.T) {
		id := p.start(t, "echo one; exec sleep 999")
		n.prints(t, id, "one")
		path := n.statusOf(t, id).LogPath
		check(t, os.Rename(path, path+".1"))
		must(n.ReopenContainerLog(t.Context(), &cri.ReopenContainerLogRequest{ContainerId: id}))(t)
		n.exec(t, id, "echo two >/proc/1/fd/1")
		n.prints(t, id, "two")
		equal(t, "old log", logText(t, path+".1"), "one\n")
	})
	t.Run("a container outlives its image", func(t *testing.T) {
		id := p.start(t, "exec sleep 999")
		must(n.RemoveImage(t.Context(), &cri.RemoveImageRequest{Image: &cri.ImageSpec{Image: busybox}}))(t)
		contains(t, "passwd", n.exec(t, id, "cat /etc/passwd"), "nobody")
		_, err := p.create(t, "true")
		equal(t, "code", status.Code(err), codes.NotFound)
		must(n.StopPodSandbox(t.Context(), &cri.StopPodSandboxRequest{PodSandboxId: p.id}))(t)
		eventually(t, "its layer goes", func() bool { return len(must(os.ReadDir(n.config.Dir+"/images/layers"))(t)) == 0 })
	})
}

// cgroupFile prints the file that holds a limit, on cgroup v2 or v1.
func cgroupFile(v2, v1 string) string {
	return "cd /sys/fs/cgroup; cat " + v2 + " 2>/dev/null || cat " + v1
}

func TestResources(t *testing.T) {
	n := startNode(t)
	limited := func(bytes int64) with {
		return func(c *cri.ContainerConfig) {
			c.Linux.Resources = &cri.LinuxContainerResources{MemoryLimitInBytes: bytes, MemorySwapLimitInBytes: bytes, CpuQuota: 90000, CpuPeriod: 100000, OomScoreAdj: 900}
		}
	}
	const hog = "exec dd if=/dev/zero of=/dev/null bs=200M count=1"
	p := n.runPod(t)
	equal(t, "over its own limit", n.exited(t, p.start(t, hog, limited(16<<20))).Reason, "OOMKilled")

	if read("/sys/fs/cgroup/cgroup.controllers") != "" {
		equal(t, "a child over the limit", n.exited(t, p.start(t, "("+hog+"); sleep 999", limited(16<<20))).Reason, "OOMKilled")
	}

	small := n.runPod(t, func(c *cri.PodSandboxConfig) {
		c.Linux.Resources = &cri.LinuxContainerResources{MemoryLimitInBytes: 16 << 20, MemorySwapLimitInBytes: 16 << 20}
	})
	equal(t, "over the pod's limit", n.exited(t, small.start(t, hog)).Reason, "OOMKilled")
	must(n.UpdatePodSandboxResources(t.Context(), &cri.UpdatePodSandboxResourcesRequest{PodSandboxId: small.id}))(t)
	equal(t, "with that lifted", n.exited(t, small.start(t, hog)).Reason, "Completed")

	id := p.start(t, "head -c 1000000 /dev/zero >/file; echo up; exec sleep 999", limited(32<<20))
	n.prints(t, id, "up")
	equal(t, "OOM score", n.exec(t, id, "cat /proc/1/oom_score_adj"), "900")
	must(n.UpdateContainerResources(t.Context(), &cri.UpdateContainerResourcesRequest{
		ContainerId: id, Linux: &cri.LinuxContainerResources{MemoryLimitInBytes: 64 << 20, MemorySwapLimitInBytes: 64 << 20},
	}))(t)
	equal(t, "memory", n.exec(t, id, cgroupFile("memory.max", "memory/memory.limit_in_bytes")), fmt.Sprint(64<<20))
	contains(t, "CPU", n.exec(t, id, cgroupFile("cpu.max", "cpu/cpu.cfs_quota_us")), "90000")
	reported := n.statusOf(t, id).Resources.Linux
	equal(t, "status", [2]int64{reported.MemoryLimitInBytes, reported.CpuQuota}, [2]int64{64 << 20, 90000})

	stats := must(n.PodSandboxStats(t.Context(), &cri.PodSandboxStatsRequest{PodSandboxId: p.id}))(t).Stats.Linux
	c := stats.Containers[0]
	equal(t, "working set and what is left", c.Memory.WorkingSetBytes.Value+c.Memory.AvailableBytes.Value, 64<<20)
	equal(t, "interface", stats.Network.DefaultInterface.Name, "eth0")
	if c.Cpu.UsageCoreNanoSeconds.Value == 0 || c.WritableLayer.UsedBytes.Value < 1000000 || stats.Process.ProcessCount.Value == 0 {
		t.Errorf("stats are %v, want CPU time, a megabyte of disk and a process", stats)
	}
}

func TestContainersOutliveTheDaemon(t *testing.T) {
	n := startNode(t)
	old := n.runPod(t)
	must(n.StopPodSandbox(t.Context(), &cri.StopPodSandboxRequest{PodSandboxId: old.id}))(t)
	p := n.runPod(t, func(c *cri.PodSandboxConfig) {
		namespaceOptions(c).Pid, c.Linux.CgroupParent = cri.NamespaceMode_POD, old.config.Linux.CgroupParent
	})
	ip, flags := p.status(t).Network.Ip, t.TempDir()
	shared := mounted(&cri.Mount{ContainerPath: "/flags", HostPath: flags})
	talker := p.start(t, awaitFlag+"seq 1000; touch /flags/spoke; seq 1001 50000; exec sleep 999", shared)
	quitter, unstarted := p.start(t, awaitFlag+"exit 1", shared), must(p.create(t, "pidof sleep"))(t)
	done := p.start(t, "exit 5")
	typist := p.start(t, awaitFlag+"echo on a terminal; read line", shared, func(c *cri.ContainerConfig) { c.Tty = true })
	n.exited(t, done)

	n.killDaemon(t)
	check(t, os.WriteFile(flags+"/go", nil, 0o600))
	eventually(t, "one writes with no reader", func() bool { return unix.Access(flags+"/spoke", 0) == nil })
	n.connect(t)

	equal(t, "address", p.status(t).Network.Ip, ip)
	n.prints(t, talker, "\n50000\n")
	equal(t, "lines", strings.Count(n.output(t, talker), "\n"), 50000)
	equal(t, "an earlier exit", n.statusOf(t, done).ExitCode, 5)
	n.exited(t, quitter)
	n.prints(t, typist, "on a terminal")
	equal(t, "after its terminal's reader died", n.statusOf(t, typist).State, cri.ContainerState_CONTAINER_RUNNING)
	eventually(t, "it sleeps", func() bool { return n.exec(t, talker, "pidof sleep") != "" })
	must(n.StartContainer(t.Context(), &cri.StartContainerRequest{ContainerId: unstarted}))(t)
	equal(t, "looking for its neighbour", n.exited(t, unstarted).Reason, "Completed")
	must(n.StopContainer(t.Context(), &cri.StopContainerRequest{ContainerId: talker, Timeout: 60}))(t)
	if st := n.statusOf(t, talker); st.ExitCode != 128+int32(unix.SIGTERM) && st.Reason != "Unknown" { // before Linux 6.15
		t.Errorf("an adopted container ended as %v, want SIGTERM", st)
	}
	if other := n.runPod(t).status(t).Network.Ip; other == ip {
		t.Errorf("a new pod got the same address, %s", ip)
	}
	p.start(t, "exec sleep 999")
	n.killDaemon(t) // Shutdown must clean up even so
}

func TestRecoveryAfterAReboot(t *testing.T) {
	n := startNode(t)
	p := n.runPod(t)
	id := p.start(t, "exec sleep 999")
	pid := n.pidOf(t, id)
	keeper := must(strconv.Atoi(read(n.config.RunDir + "/oci/keeper")))(t)

	n.killDaemon(t)
	check(t, unix.Kill(pid, unix.SIGKILL))
	check(t, unix.Kill(keeper, unix.SIGKILL))
	for _, mount := range must(filepath.Glob(n.config.RunDir + "/*/*/mounts/*"))(t) {
		check(t, unix.Unmount(mount, unix.MNT_DETACH))
	}
	check(t, os.RemoveAll(n.config.RunDir))
	record := recordFile(filepath.Join(n.config.Dir, "containers", id))
	check(t, os.WriteFile(record, []byte(read(record)+"\n{\"Pod\":\"tor"), 0o600))
	n.connect(t)

	equal(t, "sandbox", p.status(t).State, cri.PodSandboxState_SANDBOX_NOTREADY)
	equal(t, "container", n.statusOf(t, id).Reason, "Unknown")
	equal(t, "a new pod", n.runPod(t).run(t, "echo fine"), "fine")
}

// BenchmarkPodStart times the three calls that stand between a scheduled pod and a running one.
func BenchmarkPodStart(b *testing.B) {
	n := startNode(b)
	for b.Loop() {
		p := n.runPod(b)
		p.start(b, "exec sleep 999")
		b.StopTimer()
		must(n.RemovePodSandbox(b.Context(), &cri.RemovePodSandboxRequest{PodSandboxId: p.id}))(b)
		b.StartTimer()
	}
}

func TestTheDaemonLeavesItsSystemdUnit(t *testing.T) {
	check(t, os.MkdirAll("/run/systemd/system", 0o755))
	t.Cleanup(func() { check(t, os.RemoveAll("/run/systemd")) })
	t.Setenv("NOTIFY_SOCKET", "/run/systemd/notify") // crun would wait on it
	n := startNode(t)
	equal(t, "a pod", n.runPod(t).run(t, "echo ran"), "ran")
	for line := range strings.Lines(read(fmt.Sprintf("/proc/%d/cgroup", daemonPid(n.config)))) {
		if strings.Contains(line, "name=systemd") || read("/sys/fs/cgroup/cgroup.controllers") != "" {
			contains(t, "cgroup", line, ":"+ownCgroup)
		}
	}
}

func TestAKillDuringABurstLeaksNothing(t *testing.T) {
	n := startNode(t)
	events := must(n.GetContainerEvents(t.Context(), &cri.GetEventsRequest{}))(t)
	must(events.Header())(t)
	var burst sync.WaitGroup
	for range 12 {
		burst.Go(func() { // any step may fail
			config := n.podConfig()
			resp, _ := n.RunPodSandbox(t.Context(), &cri.RunPodSandboxRequest{Config: config})
			id, _ := (&sandbox{n, resp.GetPodSandboxId(), config}).create(t, "exec sleep 999")
			_, _ = n.StartContainer(t.Context(), &cri.StartContainerRequest{ContainerId: id})
		})
	}
	for created := 0; created < 4; {
		if must(events.Recv())(t).ContainerEventType == cri.ContainerEventType_CONTAINER_CREATED_EVENT {
			created++
		}
	}
	n.killDaemon(t)
	burst.Wait()
	n.connect(t)

	running := must(n.ListContainers(t.Context(), &cri.ListContainersRequest{Filter: &cri.ContainerFilter{
		State: &cri.ContainerStateValue{State: cri.ContainerState_CONTAINER_RUNNING},
	}}))(t).Containers
	eventually(t, "each process is a known container", func() bool {
		sleepers := slices.DeleteFunc(must(filepath.Glob("/proc/[0-9]*/comm"))(t), func(comm string) bool { return read(comm) != "sleep\n" })
		return len(sleepers) == len(running)
	})
	check(t, os.Truncate(n.config.logFile(), 0)) // it may have mentioned a half-written record
}
