//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	securejoin "github.com/cyphar/filepath-securejoin"
	"github.com/miekg/dns"
	"github.com/vishvananda/netlink"

	"proa.dev/proa/internal/testenv"
)

// TestLinkedSandboxes makes two sandboxes without --isolated. The tests' host plays the machine.
func TestLinkedSandboxes(t *testing.T) {
	setUp(t)
	serveSite(t)
	images := filepath.Dir(testenv.BusyboxImage(t, busybox))
	root := os.Getenv("PROA_SANDBOX_DIR")
	for _, name := range []string{"east", "west"} {
		program{proa}.run(t, "cluster", "create", name, "--images", images, "--node-arg=--max-pods=17", "--server-arg=--service-node-port-range=31000-31000")
		t.Cleanup(func() {
			showLogs(t, filepath.Join(root, name, "logs", "*"))
			program{proa}.run(t, "cluster", "delete", name)
			if config := (program{kubectl}).run(t, "config", "view"); strings.Contains(config, "proa-"+name) {
				t.Errorf("after delete the kubeconfig is:\n%s", config)
			}
		})
	}
	east, west := program{kubectl, "--context=proa-east"}, program{kubectl} // the newer is the current context

	program{proa}.run(t, "image", "import", "--cluster=east", helloImage)
	east.run(t, "apply", "-f", helloYAML)
	east.run(t, "patch", "service/hello", "-p", `{"spec": {"type": "LoadBalancer"}}`)
	east.await(t, "10.240.", "get", "service/hello", "-o", "jsonpath={.status.loadBalancer.ingress[0].ip}")
	hello := "http://" + east.run(t, "get", "service/hello", "-o", "jsonpath={.status.loadBalancer.ingress[0].ip}")
	program{repository + "/bin/hello"}.await(t, "Hello from", hello)
	east.await(t, "17 31000", "get", "node/node-1", "service/hello", "-o", "jsonpath={..capacity.pods} {..nodePort}")

	west.run(t, "run", "client", "--image="+busybox, "--", "sleep", "3600")
	west.await(t, "Hello from", "exec", "client", "--", "timeout", "10", "wget", "-qO-", hello)
	west.await(t, "the site", "exec", "client", "--", "timeout", "10", "wget", "-qO-", "http://site.example")
	program{proa, "cluster", "exec", "west", "--"}.await(t, "hello", append(east, "--kubeconfig", os.Getenv("HOME")+"/.kube/config", "get", "services")...)

	program{proa}.run(t, "cluster", "stop", "east")
	program{proa}.run(t, "cluster", "start", "east")
	east.await(t, "17", "get", "node/node-1", "-o", "jsonpath={..capacity.pods}")
	west.await(t, "Hello from", "exec", "client", "--", "timeout", "10", "wget", "-qO-", hello)
}

// serveSite serves site.example, whose name only a resolver on the machine's loopback knows, as under systemd.
func serveSite(t *testing.T) {
	lo, address := must(netlink.LinkByName("lo")), must(netlink.ParseAddr("198.51.100.80/32"))
	must(0, netlink.AddrAdd(lo, address))
	site := must(net.Listen("tcp", "198.51.100.80:80"))
	go func() {
		_ = http.Serve(site, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "the site") }))
	}()
	resolver := must(net.ListenPacket("udp", "127.0.0.53:53"))
	go func() {
		_ = dns.ActivateAndServe(nil, resolver, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
			reply := new(dns.Msg).SetReply(query)
			if q := query.Question[0]; q.Name == "site.example." && q.Qtype == dns.TypeA {
				reply.Answer = []dns.RR{must(dns.NewRR("site.example. 5 A 198.51.100.80"))}
			}
			_ = w.WriteMsg(reply)
		}))
	}()
	config := filepath.Join(t.TempDir(), "resolv.conf")
	must(0, os.WriteFile(config, []byte("nameserver 127.0.0.53\n"), 0o644))
	if target := must(securejoin.SecureJoin("/", "/etc/resolv.conf")); strings.HasPrefix(target, "/run/") { // this host's is empty
		must(0, errors.Join(os.MkdirAll(filepath.Dir(target), 0o755), os.WriteFile(target, nil, 0o644)))
	}
	must(0, syscall.Mount(config, "/etc/resolv.conf", "", syscall.MS_BIND, ""))
	t.Cleanup(func() {
		must(0, errors.Join(syscall.Unmount("/etc/resolv.conf", syscall.MNT_DETACH), site.Close(), resolver.Close(), netlink.AddrDel(lo, address)))
	})
}

func TestSignalledCreateLeavesNothing(t *testing.T) {
	setUp(t)
	root := os.Getenv("PROA_SANDBOX_DIR")
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGKILL} {
		// With no controller to give it a range of addresses, the node is never ready.
		create := exec.Command(proa, "cluster", "create", "a", "--server-arg=--controllers=*,-node-ipam-controller")
		must(0, create.Start())
		eventually(t, func() error { _, err := os.Stat(root + "/a/node-1/node"); return err })
		if err := errors.Join(create.Process.Signal(signal), create.Wait()); err == nil {
			t.Errorf("create succeeded after %v", signal)
		}
		check := func() error {
			left := append(must(filepath.Glob(root+"/*")), must(filepath.Glob("/sys/class/net/proa-??????????"))...)
			if pids := append(processes("proa"), processes("proa-sandbox-init")...); len(left)+len(pids) > 0 {
				return fmt.Errorf("%v left %q and processes %v", signal, left, pids)
			}
			return nil
		}
		if signal == syscall.SIGKILL {
			eventually(t, check)
		} else if err := check(); err != nil {
			t.Error(err)
		}
	}
}
