//go:build linux

package runtime

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// awaitFlag starts a script that waits for the file "go" in the folder at /flags.
const awaitFlag = "until [ -e /flags/go ]; do usleep 5000; done; "

func (n *node) pidOf(t testing.TB, id string) int {
	return must(strconv.Atoi(read(filepath.Join(n.config.RunDir, "containers", id, "pid"))))(t)
}

// kernelKeepsExitCodes reports whether a pidfd tells the exit code of a process that another has collected.
func kernelKeepsExitCodes(t testing.TB) bool {
	var major, minor int
	must(fmt.Sscanf(read("/proc/sys/kernel/osrelease"), "%d.%d", &major, &minor))(t)
	return major > 6 || major == 6 && minor >= 15
}

func TestAnExitWhileNoDaemonRuns(t *testing.T) {
	n := startNode(t)
	p, flags := n.runPod(t), t.TempDir()
	shared := mounted(&cri.Mount{ContainerPath: "/flags", HostPath: flags})
	piped := p.start(t, "echo first; "+awaitFlag+"echo last; printf words >&2; exit 42", shared)
	typed := p.start(t, awaitFlag+"echo last; exit 43", shared, func(c *cri.ContainerConfig) { c.Tty = true })
	for range 4 { // enough for the keeper to shed their files
		p.run(t, "true")
	}
	n.killDaemon(t)
	n.connect(t)

	n.killDaemon(t)
	check(t, os.WriteFile(flags+"/go", nil, 0o600))
	eventually(t, "both are gone", func() bool { return unix.Kill(n.pidOf(t, piped), 0) != nil && unix.Kill(n.pidOf(t, typed), 0) != nil })
	n.connect(t)

	codes, want := [2]int32{n.exited(t, piped).ExitCode, n.exited(t, typed).ExitCode}, [2]int32{42, 43}
	if !kernelKeepsExitCodes(t) {
		want = [2]int32{255, 255}
	}
	equal(t, "exit codes", codes, want)
	equal(t, "through pipes", n.output(t, piped), "first\nlast\nwords")
	equal(t, "on a terminal", n.output(t, typed), "last\r\n")
}

func TestKillsInMidStreamLeaveTheLogExact(t *testing.T) {
	n := startNode(t)
	flags := t.TempDir()
	const batch = 5000
	id := n.runPod(t).start(t, fmt.Sprintf("i=0; until [ -e /flags/go ]; do seq $((i+1)) $((i+%d)); i=$((i+%[1]d)); done; echo $i >/flags/count", batch),
		mounted(&cri.Mount{ContainerPath: "/flags", HostPath: flags}))
	log := n.statusOf(t, id).LogPath
	for range 8 {
		size := must(os.Stat(log))(t).Size()
		eventually(t, "the log grows", func() bool { return must(os.Stat(log))(t).Size() > size })
		n.killDaemon(t)
		n.connect(t)
	}
	check(t, os.WriteFile(flags+"/go", nil, 0o600))
	n.exited(t, id)
	count := 0
	for line := range strings.Lines(n.output(t, id)) {
		if count++; line != strconv.Itoa(count)+"\n" {
			t.Fatalf("line %d is %q", count, line)
		}
	}
	equal(t, "lines", fmt.Sprintln(count), read(flags+"/count"))
}

func TestANewBinaryTakesOver(t *testing.T) {
	n := startNode(t)
	p, flags := n.runPod(t), t.TempDir()
	id := p.start(t, "printf be; "+awaitFlag+"echo fore and after; exit 9", mounted(&cri.Mount{ContainerPath: "/flags", HostPath: flags}))
	daemon, ip := daemonPid(n.config), p.status(t).Network.Ip

	n.config.Program = filepath.Join(t.TempDir(), "proa")
	check(t, os.WriteFile(n.config.Program, must(os.ReadFile("/proc/self/exe"))(t), 0o755))
	n.connect(t)

	equal(t, "the daemon's program", must(os.Readlink(fmt.Sprintf("/proc/%d/exe", daemon)))(t), n.config.Program)
	contains(t, "the container's parent", read(fmt.Sprintf("/proc/%d/status", n.pidOf(t, id))), fmt.Sprintf("PPid:\t%d\n", daemon))
	equal(t, "address", p.status(t).Network.Ip, ip)
	equal(t, "exec", n.exec(t, id, "touch /flags/seen; echo in"), "in")
	check(t, os.WriteFile(flags+"/go", nil, 0o600))
	equal(t, "exit code", n.exited(t, id).ExitCode, 9)
	equal(t, "log", n.output(t, id), "before and after\n")
	equal(t, "a new pod", n.runPod(t).run(t, "echo fine"), "fine")
}

func TestAPowerCutLeavesNoLayerHeld(t *testing.T) {
	n := startNode(t)
	images := must(n.config.Images())(t)
	_, err := images.Hold("a-container-whose-record-was-lost", busybox)
	check(t, errors.Join(err, images.Remove(busybox)))
	n.killDaemon(t)
	n.connect(t)
	eventually(t, "its layer goes", func() bool { return len(must(os.ReadDir(images.LayersDir()))(t)) == 0 })
}
