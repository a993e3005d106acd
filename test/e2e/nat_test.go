//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"proa.dev/proa/internal/testenv"
)

// inNetwork runs work on a thread in a network namespace, where the processes that it starts stay.
func inNetwork(ns netns.NsHandle, work func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home := must(netns.Get())
	defer func() { must(0, errors.Join(netns.Set(home), home.Close())) }()
	must(0, netns.Set(ns))
	work()
}

func newNetwork(t *testing.T) (ns netns.NsHandle) {
	home := must(netns.Get())
	defer home.Close()
	inNetwork(home, func() {
		ns = must(netns.New())
		must(0, netlink.LinkSetUp(must(netlink.LinkByName("lo"))))
	})
	t.Cleanup(func() { must(0, ns.Close()) })
	return ns
}

// cable joins two namespaces, and gives each end an address.
func cable(name string, a netns.NsHandle, addressA string, b netns.NsHandle, addressB string) {
	inNetwork(a, func() {
		link := netlink.NewVeth(netlink.NewLinkAttrs())
		link.Name, link.PeerName, link.PeerNamespace = name, name, netlink.NsFd(b)
		must(0, netlink.LinkAdd(link))
	})
	for ns, address := range map[netns.NsHandle]string{a: addressA, b: addressB} {
		inNetwork(ns, func() {
			link := must(netlink.LinkByName(name))
			must(0, errors.Join(netlink.AddrAdd(link, must(netlink.ParseAddr(address))), netlink.LinkSetUp(link)))
		})
	}
}

// behindNAT returns a network at 198.51.100.2, which reaches this one, at 192.0.2.2, only through a router that
// masquerades. There is no route back.
func behindNAT(t *testing.T) netns.NsHandle {
	here, router, home := must(netns.Get()), newNetwork(t), newNetwork(t)
	defer here.Close()
	cable("wan", here, "192.0.2.2/24", router, "192.0.2.1/24")
	t.Cleanup(func() { must(0, netlink.LinkDel(must(netlink.LinkByName("wan")))) })
	cable("lan", router, "198.51.100.1/24", home, "198.51.100.2/24")
	inNetwork(home, func() { must(0, netlink.RouteAdd(&netlink.Route{Gw: net.ParseIP("198.51.100.1")})) })
	inNetwork(router, func() { must(0, os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0)) })
	rules := must(nftables.New(nftables.WithNetNSFd(int(router))))
	table := rules.AddTable(&nftables.Table{Name: "nat", Family: nftables.TableFamilyIPv4})
	chain := rules.AddChain(&nftables.Chain{Name: "out", Table: table, Type: nftables.ChainTypeNAT, Hooknum: nftables.ChainHookPostrouting, Priority: nftables.ChainPriorityNATSource})
	rules.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{&expr.Masq{}}})
	must(0, rules.Flush())
	return home
}

func TestANodeBehindNAT(t *testing.T) {
	setUp(t)
	home, serverDir, nodeDir, k := behindNAT(t), t.TempDir(), t.TempDir(), program{proa, "kubectl"}
	if _, err := net.Dial("tcp", "198.51.100.2:10250"); !errors.Is(err, syscall.ENETUNREACH) {
		t.Fatalf("dialling the node gives %v, want no route", err)
	}
	t.Setenv("KUBECONFIG", filepath.Join(serverDir, "admin.kubeconfig"))
	serve := func() func() error {
		defer k.await(t, "ok", "get", "--raw=/readyz")
		return background(t, "server", "--data-dir", serverDir, "--advertise-address=192.0.2.2")
	}
	stopServer := serve()
	command := strings.Fields(program{proa}.run(t, "token", "create", "--data-dir", serverDir))[1:]
	var stopNode func() error
	inNetwork(home, func() {
		stopNode = background(t, append(command, "--data-dir", nodeDir, "--hostname-override=hidden")...)
	})
	k.await(t, " Ready", "get", "node/hidden")
	wantText(t, program{proa}.run(t, "certs", "--data-dir", nodeDir), "node serving")
	wantText(t, program{proa}.run(t, "certs", "renew", "--data-dir", serverDir), "super-admin", "API server", "never")
	wantText(t, program{proa}.run(t, "token", "list", "--data-dir", serverDir), command[4][:6])
	program{proa}.run(t, "token", "delete", command[4][:6], "--data-dir", serverDir)
	program{proa}.run(t, "image", "import", "--data-dir", nodeDir, testenv.BusyboxImage(t, busybox), helloImage)
	k.run(t, "run", "shell", "--image="+busybox, "--stdin", "--attach=false", "--", "sh", "-c", "echo started; read word; echo heard $word; sleep 999")
	k.run(t, "run", "web", "--image=images.example/hello:1")
	k.run(t, "wait", "--for=condition=Ready", "--timeout=2m", "pod/shell", "pod/web")

	k.await(t, "started", "logs", "shell")
	for _, websockets := range []string{"true", "false"} {
		t.Setenv("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websockets)
		if got := len(k.run(t, "exec", "shell", "--", "head", "-c", "5000000", "/dev/zero")); got != 5e6 {
			t.Errorf("exec sent %d bytes", got)
		}
	}
	attach := exec.CommandContext(t.Context(), proa, "kubectl", "attach", "--stdin", "shell")
	attach.Stdin = strings.NewReader("you\n")
	must(0, attach.Start())
	k.await(t, "heard you", "logs", "shell")
	_, _ = attach.Process.Kill(), attach.Wait()
	background(t, "kubectl", "port-forward", "web", "18080:8080")
	eventually(t, func() error {
		answer, err := http.Get("http://127.0.0.1:18080")
		if err == nil {
			defer answer.Body.Close()
			wantText(t, string(must(io.ReadAll(answer.Body))), " from web")
		}
		return err
	})
	k.await(t, "hidden", "top", "node", "hidden")
	if _, err := k.try("get", "--raw=/proa/tunnel"); !strings.Contains(fmt.Sprint(err), "only a node") {
		t.Errorf("an administrator's tunnel gives %v", err)
	}

	must(0, stopServer())
	serve()
	k.await(t, "started", "logs", "shell")
	must(0, stopNode())
	inNetwork(home, func() { program{proa}.run(t, "reset", "--yes", "--data-dir", nodeDir) })
}
