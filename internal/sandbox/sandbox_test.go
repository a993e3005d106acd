//go:build linux

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"proa.dev/proa/internal/testenv"
)

func TestMain(m *testing.M) {
	Main()
	if os.Args[0] == "proa" {
		fmt.Fprintln(os.Stderr, fakeProa(os.Args[1:]))
		os.Exit(1)
	}
	testenv.Isolate(m)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// newRoot returns a folder for sandboxes, and checks after the test that they have left no trace.
func newRoot(t *testing.T) string {
	root := t.TempDir()
	before := traces(root)
	t.Cleanup(func() {
		if diff := cmp.Diff(before, traces(root)); diff != "" {
			t.Errorf("left behind:\n%s", diff)
		}
	})
	return root
}

func traces(root string) (found []string) {
	for _, pattern := range []string{root + "/*", "/sys/fs/cgroup/proa-*", "/sys/fs/cgroup/*/proa-*", "/sys/class/net/proa-*"} {
		found = append(found, must(filepath.Glob(pattern))...)
	}
	for _, path := range must(filepath.Glob("/proc/[0-9]*/cmdline")) {
		if args, _ := os.ReadFile(path); strings.Contains(string(args), root) {
			found = append(found, string(args))
		}
	}
	for _, table := range must(new(nftables.Conn).ListTables()) {
		found = append(found, table.Name)
	}
	return append(found, string(must(os.ReadFile("/proc/self/mountinfo"))))
}

func create(t *testing.T, root, name string, o Options) *Sandbox {
	t.Helper()
	s, err := Create(t.Context(), root, name, o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { must(0, s.Delete()) })
	return s
}

func proa(args ...string) *exec.Cmd {
	return &exec.Cmd{Path: must(os.Executable()), Args: append([]string{"proa"}, args...)}
}

// ask returns what the fake node at ip says, or the error, as a host sees it or, if that is nil, as the machine does.
func ask(from *Host, ip string) (answer string) {
	dial := func() error {
		conn, err := net.DialTimeout("tcp", net.JoinHostPort(ip, "80"), 20*time.Second)
		if err != nil {
			return err
		}
		defer conn.Close()
		answer = string(must(io.ReadAll(conn)))
		return nil
	}
	run := from.inNetwork
	if from == nil {
		run = func(do func() error) error { return do() }
	}
	if err := run(dial); err != nil {
		return err.Error()
	}
	return answer
}

func TestIsolatedSandbox(t *testing.T) {
	root := newRoot(t)
	s := create(t, root, "a", Options{Nodes: 2, Isolated: true})
	for ip, want := range map[string]string{"10.240.0.12": "node-2 ", "10.244.11.1": "node-1 ", "10.244.12.1": "node-2 ", "10.96.0.1": "node-1 "} {
		if got := ask(s.control(), ip); !strings.HasPrefix(got, want) {
			t.Errorf("%s says %q, want %q", ip, got, want)
		}
	}
	if got := ask(nil, "10.240.0.12"); !strings.Contains(got, "unreachable") {
		t.Errorf("the machine got %q from a node, want no way in", got)
	}
	out, err := proa("exec", root, "a", "sh", "-c", `echo $KUBECONFIG; cat /proc/net/dev; exit 7`).Output()
	if !strings.HasPrefix(string(out), s.Kubeconfig()) || !strings.Contains(string(out), "node-2:") || fmt.Sprint(err) != "exit status 7" {
		t.Errorf("exec printed %q and ended with %v, want the sandbox's kubeconfig and links, and status 7", out, err)
	}
	if _, err := Create(t.Context(), root, "a", Options{Isolated: true}); err == nil || s.Status() != Running {
		t.Errorf("a second create got %v and left the first %s", err, s.Status())
	}
}

func TestHostsRestartTheirProcessAlone(t *testing.T) {
	s := create(t, newRoot(t), "a", Options{Nodes: 1, Isolated: true})
	node := s.Nodes()[0]
	find := func(word string) (pids []int) {
		for _, pid := range node.Cgroup.Processes() {
			if args, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cmdline"); strings.HasPrefix(string(args), word+"\x00") {
				pids = append(pids, pid)
			}
		}
		return pids
	}
	agent, container := find("proa")[0], find("sleep")[0]
	must(0, unix.Kill(agent, unix.SIGKILL))
	eventually(t, "the restart", func() bool { return len(find("sleep")) == 2 })
	if unix.Kill(container, 0) != nil || find("proa")[0] == agent {
		t.Error("want a new proa beside the old container")
	}
}

func TestStopAndStart(t *testing.T) {
	root := newRoot(t)
	s := create(t, root, "a", Options{Nodes: 1})
	keys := must(os.ReadFile(filepath.Join(s.PKIDir(), "ca.key")))
	must(0, s.Stop(t.Context()))
	if listed := must(List(root)); len(listed) != 1 || listed[0].Status() != Stopped || len(traces(root)) != 2 {
		t.Errorf("after stop there is %q, want only the folder and the mount table", traces(root))
	}
	if other := create(t, root, "b", Options{}); other.LAN == s.LAN {
		t.Errorf("both sandboxes have %s", s.LAN)
	}
	must(0, s.Start(t.Context()))
	if got := ask(nil, s.Nodes()[0].IP.String()); !strings.HasPrefix(got, "node-1 ") {
		t.Errorf("after start the node says %q", got)
	}
	if !cmp.Equal(keys, must(os.ReadFile(filepath.Join(s.PKIDir(), "ca.key")))) {
		t.Error("the keys changed")
	}
}

// The "internet" is the node of an isolated sandbox, with a link to the machine and no route back to the LAN.
func TestNodesReachOutUnderTheMachinesAddress(t *testing.T) {
	root := newRoot(t)
	outside := create(t, root, "outside", Options{Nodes: 1, Isolated: true}).Nodes()[0]
	wan := &Sandbox{LAN: netip.MustParsePrefix("192.0.2.0/24")}
	veth := netlink.NewVeth(netlink.NewLinkAttrs())
	veth.Name, veth.PeerName, veth.PeerNamespace = "wan", "wan", netlink.NsPid(outside.PID)
	must(0, netlink.LinkAdd(veth))
	must(0, errors.Join(wan.raise("wan", wan.address(1)), outside.inNetwork(func() error { return wan.raise("wan", wan.address(2)) })))

	s := create(t, root, "a", Options{Nodes: 1})
	if got, want := ask(s.Nodes()[0], "192.0.2.2"), "node-1 sees 192.0.2.1"; got != want {
		t.Errorf("the outside says %q, want %q", got, want)
	}
	err := outside.inNetwork(func() error {
		must(0, addRoute(s.LAN, wan.address(1)))
		_, err := net.DialTimeout("tcp", s.apiAddress(), 300*time.Millisecond)
		return err
	})
	if err == nil {
		t.Error("the outside reached the API server")
	}
}

func TestSandboxesReachEachOther(t *testing.T) {
	root := newRoot(t)
	a, b := create(t, root, "a", Options{Nodes: 1}), create(t, root, "b", Options{Nodes: 1})
	for from, to := range map[*Sandbox]*Sandbox{a: b, b: a} {
		for _, host := range from.Hosts {
			if got, want := ask(host, to.Nodes()[0].IP.String()), "node-1 sees "+to.gateway().String(); got != want {
				t.Errorf("%s of %s hears %q, want %q", host.Name, from.Name, got, want)
			}
		}
	}
}

func TestFailedCreateLeavesNothing(t *testing.T) {
	t.Setenv(faultVariable, "crash")
	_, err := Create(t.Context(), newRoot(t), "a", Options{Nodes: 2})
	if err == nil || !strings.Contains(err.Error(), "the node's own complaint") || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v, want one line with the node's complaint", err)
	}
}

func TestInterruptedCreateLeavesNothing(t *testing.T) {
	t.Setenv(faultVariable, "hang")
	root := newRoot(t)
	awaitNode := func() {
		eventually(t, "the node", func() bool { s, err := Open(root, "a"); return err == nil && s.Nodes()[0].running() })
	}

	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error)
	go func() { _, err := Create(ctx, root, "a", Options{Nodes: 1}); result <- err }()
	awaitNode()
	cancel()
	if err := <-result; !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want a cancellation", err)
	}

	killed := proa("create", root, "a")
	must(0, killed.Start())
	awaitNode()
	_, _ = killed.Process.Kill(), killed.Wait()
	eventually(t, "the janitor", func() bool { return len(traces(root)) == 1 })

	killed = proa("create", root, "a")
	must(0, killed.Start())
	awaitNode()
	for _, path := range must(filepath.Glob("/proc/[0-9]*/cmdline")) {
		if args, _ := os.ReadFile(path); string(args) == janitorName+"\x00"+root+"/a\x00" {
			must(0, unix.Kill(must(strconv.Atoi(filepath.Base(filepath.Dir(path)))), unix.SIGKILL))
		}
	}
	_, _ = killed.Process.Kill(), killed.Wait()
	if len(traces(root)) == 1 {
		t.Error("the janitor was not killed")
	}
	eventually(t, "the next command", func() bool { return len(must(List(root))) == 0 })
}

func TestBadInput(t *testing.T) {
	root := newRoot(t)
	for want, c := range map[string]struct {
		root, name string
		Options
	}{
		"can't name a sandbox": {root, "../up", Options{}},
		"from 0 to 200":        {root, "a", Options{Nodes: -1}},
		"no *.tar archive":     {root, "a", Options{Images: t.TempDir()}},
		"give one flag":        {root, "a", Options{NodeArgs: []string{"max-pods=3"}}},
		"the sandbox chooses":  {root, "a", Options{ServerArgs: []string{"--listen=:1"}}},
		"a /run of its own":    {"/run/sandboxes", "a", Options{}},
	} {
		if _, err := Create(t.Context(), c.root, c.name, c.Options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := Open(root, "absent"); !errors.Is(err, ErrNotFound) {
		t.Errorf("got %v, want %v", err, ErrNotFound)
	}
}
