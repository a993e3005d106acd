//go:build linux

package e2e

import (
	"context"
	"flag"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"proa.dev/proa/internal/testenv"
)

var helm = flag.String("helm", "", "the helm `program`, without which the federation is not tested")

const (
	federationExample = repository + "/examples/federation"
	globalName        = "hello.shop.federation.svc.example.com."
)

// A federation is three sandboxes of one node. The hub is part of paris, which is a member too.
type federation struct {
	hub                program // kubectl, in the namespace shop
	paris, ohio, tokyo member
}

type member struct {
	kubectl      program
	server, node netip.Addr
}

// TestFederation tells one story, so a step that fails ends it.
func TestFederation(t *testing.T) {
	if *helm == "" {
		t.Skip("run by make test-federation")
	}
	setUp(t)
	images := filepath.Dir(testenv.BusyboxImage(t, busybox))
	must(0, os.WriteFile(filepath.Join(images, "hello.tar"), must(os.ReadFile(helloImage)), 0o600))
	f := federation{
		paris: createMember(t, "paris", "eu", images, "--server-arg=--federation-dns-zone=example.com", "--server-arg=--hpa-scale-forbidden-window=2s"),
		ohio:  createMember(t, "ohio", "us", images),
		tokyo: createMember(t, "tokyo", "ap", images),
		hub:   program{kubectl, "--namespace=shop"},
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(program{proa}.try("federation", "status"))
			t.Log(f.hub.try("get", "assignments,deployments,services,hpa", "-o", "yaml"))
		}
	})
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"join", f.join},
		{"install", f.install},
		{"lose a cluster and get it back", f.failOver},
		{"short names", f.shortNames},
		{"wait for other kinds", f.waitForOtherKinds},
		{"borrow maximum", f.borrowMaximum},
		{"uninstall", f.uninstall},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}

func sandboxFile(names ...string) string {
	return filepath.Join(os.Getenv("PROA_SANDBOX_DIR"), filepath.Join(names...))
}

// createMember's sandbox is linked to the test's own network, which has no route out, and through it to the others.
func createMember(t *testing.T, name, region, images string, flags ...string) member {
	t.Cleanup(func() {
		showLogs(t, sandboxFile(name, "logs", "*"))
		program{proa}.run(t, "cluster", "delete", name)
	})
	program{proa, "cluster", "create", name, "--images", images, "--no-context", "--server-arg=--horizontal-pod-autoscaler-sync-period=1s",
		fmt.Sprintf("--node-arg=--node-labels=topology.kubernetes.io/region=%s,topology.kubernetes.io/zone=%[1]s-1", region)}.run(t, flags...)
	m := member{kubectl: program{kubectl, "--kubeconfig=" + sandboxFile(name, "admin.kubeconfig"), "--namespace=shop"}}
	m.server = netip.MustParseAddr(must(url.Parse(m.kubectl.run(t, "config", "view", "-o", "jsonpath={.clusters[0].cluster.server}"))).Hostname())
	m.node = netip.MustParseAddr(m.kubectl.run(t, "get", "nodes", "-o", `jsonpath={..addresses[?(@.type=="InternalIP")].address}`))
	return m
}

func (f federation) join(t *testing.T) {
	program{proa}.run(t, "federation", "init", "--data-dir", sandboxFile("paris", "control"))
	must(0, os.Setenv("KUBECONFIG", sandboxFile("paris", "control", "federation.kubeconfig"))) // setUp restores it
	for _, name := range []string{"paris", "ohio", "tokyo"} {
		program{proa}.run(t, "federation", "join", name, "--member-kubeconfig", sandboxFile(name, "admin.kubeconfig"))
	}
	f.hub.run(t, "wait", "--for=condition=Ready", "--timeout="+patience.String(), "clusters", "--all")
}

// pods returns the UID of each of an app's ready pods, and how often it has restarted.
func (m member) pods(t *testing.T, app string) []string {
	const ready = `{{range .items}}{{if not .metadata.deletionTimestamp}}{{$uid := .metadata.uid}}` +
		`{{range .status.containerStatuses}}{{if .ready}}{{$uid}}/{{.restartCount}} {{end}}{{end}}{{end}}{{end}}`
	return strings.Fields(m.kubectl.run(t, "get", "pods", "-l", "app="+app, "-o", "go-template="+ready))
}

func (f federation) hasSplit(t *testing.T, app string, want ...int) error {
	if got := []int{len(f.paris.pods(t, app)), len(f.ohio.pods(t, app)), len(f.tokyo.pods(t, app))}; !slices.Equal(got, want) {
		return fmt.Errorf("paris, ohio and tokyo have %v ready pods of %s, want %v", got, app, want)
	}
	return nil
}

// awaitAddresses asks the hub's DNS server until name leads to exactly these members.
func (f federation) awaitAddresses(t *testing.T, name string, members ...member) {
	t.Helper()
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, netip.AddrPortFrom(f.paris.server, 1053).String())
	}}
	var want []string
	for _, m := range members {
		want = append(want, m.node.String())
	}
	eventually(t, func() error {
		got, err := resolver.LookupHost(t.Context(), name)
		if slices.Sort(got); !slices.Equal(got, want) {
			return fmt.Errorf("%s leads to %v, want %v (error: %w)", name, got, want, err)
		}
		return nil
	})
}

func (f federation) install(t *testing.T) {
	f.hub.run(t, "apply", "-f", federationExample+"/placement.yaml")
	program{*helm}.run(t, "install", "hello", federationExample+"/chart", "--namespace=shop", "--wait")
	if err := f.hasSplit(t, "hello", 2, 2, 2); err != nil {
		t.Fatalf("Helm did not wait: %v", err)
	}
	f.awaitAddresses(t, globalName, f.paris, f.ohio, f.tokyo)
	f.awaitAddresses(t, "hello.shop.federation.svc.ap-1.ap.example.com.", f.tokyo)
	program{repository + "/bin/hello"}.await(t, "Hello from", "http://"+f.tokyo.node.String())
	f.hub.await(t, "listens on", "logs", "deployment/hello")
	if secrets := f.ohio.kubectl.run(t, "get", "secrets", "-o", "name"); secrets != "secret/hello\n" {
		t.Errorf("a member has %q, want the chart's Secret and not Helm's own", secrets)
	}
}

// cutOff drops all that passes between a member and the others. The test can still reach it.
func cutOff(m member) (restore func()) {
	var nft nftables.Conn
	table := nft.AddTable(&nftables.Table{Family: nftables.TableFamilyIPv4, Name: "cut"})
	chain := nft.AddChain(&nftables.Chain{
		Table: table, Name: "forward", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookForward, Priority: nftables.ChainPriorityFilter,
	})
	for _, offset := range []uint32{12, 16} { // the source's and the destination's /24
		nft.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
			&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: 3},
			&expr.Cmp{Register: 1, Data: m.server.AsSlice()[:3]},
			&expr.Verdict{Kind: expr.VerdictDrop},
		}})
	}
	must(0, nft.Flush())
	return func() {
		nft.DelTable(table)
		must(0, nft.Flush())
	}
}

func (f federation) failOver(t *testing.T) {
	objects := func() (uids string) {
		for _, m := range []member{f.paris, f.ohio, f.tokyo} {
			uids += m.kubectl.run(t, "get", "namespace/shop", "secret/hello", "service/hello", "deployment/hello", "-o", "jsonpath={.items[*].metadata.uid} ")
		}
		return uids
	}
	before, stranded := objects(), f.tokyo.pods(t, "hello")

	restore := cutOff(f.tokyo)
	f.awaitAddresses(t, globalName, f.paris, f.ohio)
	f.awaitAddresses(t, "hello.shop.federation.svc.ap-1.ap.example.com.", f.paris, f.ohio)
	eventually(t, func() error { return f.hasSplit(t, "hello", 3, 3, 2) })
	f.hub.run(t, "rollout", "status", "deployment/hello")
	f.hub.await(t, "tokyo is unreachable", "get", "service/hello", "-o", "jsonpath={.status.conditions}")
	f.hub.await(t, "DNSPartlyHealthy", "events", "--for=service/hello")

	restore()
	f.awaitAddresses(t, globalName, f.paris, f.ohio, f.tokyo)
	eventually(t, func() error { return f.hasSplit(t, "hello", 2, 2, 2) })
	if after := objects(); after != before {
		t.Errorf("the members' objects were %s and are %s", before, after)
	}
	if after := f.tokyo.pods(t, "hello"); !slices.Equal(after, stranded) {
		t.Errorf("tokyo's pods were %v and are %v", stranded, after)
	}
}

func (f federation) shortNames(t *testing.T) {
	f.tokyo.kubectl.run(t, "run", "client", "--image="+busybox, "--", "sleep", "3600")
	local := f.tokyo.kubectl.run(t, "get", "service/hello", "-o", "jsonpath={.spec.clusterIP}")
	call := []string{"exec", "client", "--", "sh", "-c", "timeout 10 wget -O- http://hello.shop.federation 2>&1"}
	f.tokyo.kubectl.await(t, "("+local+":80)", call...)

	f.hub.run(t, "patch", "placement/everywhere", "--type=merge", "-p", `{"spec": {"clusters": [{"name": "tokyo", "max": 0}, {}]}}`)
	eventually(t, func() error { return f.hasSplit(t, "hello", 3, 3, 0) })
	f.tokyo.kubectl.await(t, "("+f.ohio.node.String()+":80)", call...)
	f.hub.run(t, "patch", "placement/everywhere", "--type=merge", "-p", `{"spec": {"clusters": null}}`)
	f.tokyo.kubectl.run(t, "delete", "pod/client", "--grace-period=1")
}

func (f federation) waitForOtherKinds(t *testing.T) {
	program{*helm}.run(t, "install", "kinds", "testdata/kinds", "--namespace=shop", "--wait", "--wait-for-jobs")
	for app, want := range map[string][]int{"daemon": {1, 1, 1}, "duplicate": {1, 1, 1}, "stateful": {0, 2, 0}} {
		if err := f.hasSplit(t, app, want...); err != nil {
			t.Errorf("Helm did not wait: %v", err)
		}
	}
	f.hub.run(t, "wait", "--timeout=0", "--for=condition=Complete", "job/once")
	f.hub.run(t, "wait", "--timeout=0", "--for=jsonpath={.status.phase}=Bound", "pvc/data")

	old := slices.Concat(f.ohio.pods(t, "daemon"), f.ohio.pods(t, "duplicate"), f.ohio.pods(t, "stateful"))
	f.hub.run(t, "rollout", "restart", "daemonset/daemon", "deployment/duplicate", "statefulset/stateful")
	for app, kind := range map[string]string{"daemon": "daemonset", "duplicate": "deployment", "stateful": "statefulset"} {
		f.hub.run(t, "rollout", "status", kind+"/"+app)
		if pods := f.ohio.pods(t, app); len(pods) == 0 || slices.ContainsFunc(pods, func(pod string) bool { return slices.Contains(old, pod) }) {
			t.Errorf("kubectl did not wait: %s has the pods %v, and the old ones were %v", app, pods, old)
		}
	}
	program{*helm}.run(t, "uninstall", "kinds", "--namespace=shop", "--wait")
}

func (f federation) borrowMaximum(t *testing.T) {
	bounds := []string{"get", "hpa/worker", "-o", "jsonpath={.spec.minReplicas}-{.spec.maxReplicas}"}
	f.hub.run(t, "apply", "-f", "testdata/autoscaled.yaml")
	f.paris.kubectl.await(t, "1-3", bounds...)
	f.ohio.kubectl.await(t, "1-3", bounds...)

	f.hub.run(t, "label", "cluster/ohio", "load=high") // which an override makes its workers busy for
	f.ohio.kubectl.await(t, "1-5", bounds...)
	if lent := f.paris.kubectl.run(t, bounds...); lent != "1-1" {
		t.Errorf("ohio has borrowed, and paris has the bounds %s", lent)
	}
	eventually(t, func() error { return f.hasSplit(t, "worker", 1, 5, 0) })
	f.hub.await(t, "6", "get", "hpa/worker", "-o", "jsonpath={.status.currentReplicas}")
	f.hub.run(t, "rollout", "status", "deployment/worker")
	f.hub.run(t, "delete", "-f", "testdata/autoscaled.yaml")
}

func (f federation) uninstall(t *testing.T) {
	f.ohio.kubectl.run(t, "create", "configmap", "local")
	program{*helm}.run(t, "uninstall", "hello", "--namespace=shop", "--wait")
	for _, m := range []member{f.paris, f.ohio, f.tokyo} {
		m.kubectl.run(t, "wait", "--for=delete", "--timeout="+patience.String(), "deployment/hello", "service/hello", "secret/hello")
	}
	f.awaitAddresses(t, globalName)
	f.ohio.kubectl.run(t, "get", "configmap/local")
}
