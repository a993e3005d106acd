//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/node/network"
)

func wantText(t *testing.T, text string, want ...string) {
	t.Helper()
	for _, part := range want {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

// background runs proa until the returned function, or the end of the test, stops it.
func background(t *testing.T, args ...string) (stop func() error) {
	log := must(os.Create(filepath.Join(t.TempDir(), args[0]+".log")))
	cmd := exec.CommandContext(t.Context(), proa, args...)
	cmd.Stdout, cmd.Stderr = log, log
	must(0, errors.Join(cmd.Start(), log.Close()))
	t.Cleanup(func() { _ = cmd.Wait(); showLogs(t, log.Name()) })
	return func() error { return errors.Join(cmd.Process.Signal(syscall.SIGTERM), cmd.Wait()) }
}

// networkOfProa names the links and nftables tables that proa has made.
func networkOfProa() (names []string) {
	for _, link := range must(netlink.LinkList()) {
		if name := link.Attrs().Name; link.Attrs().Flags&net.FlagUp != 0 && name != "lo" && name != "eth0" && name != "nowhere" {
			names = append(names, name)
		}
	}
	for _, table := range must(new(nftables.Conn).ListTables()) {
		names = append(names, table.Name)
	}
	return names
}

func TestStatusAndReset(t *testing.T) {
	setUp(t)
	addNetwork(t)
	dataDir, disk := t.TempDir(), t.TempDir()
	t.Setenv("KUBECONFIG", filepath.Join(dataDir, "admin.kubeconfig"))
	reset := func(args ...string) *exec.Cmd {
		return exec.Command(proa, append([]string{"reset", "--data-dir", dataDir}, args...)...)
	}
	wantOneLine(t, reset("--yes"), "nothing of proa's", "--data-dir")
	stop := up(t, dataDir)
	program{proa}.run(t, "image", "import", "--data-dir", dataDir, helloImage)
	program{proa, "kubectl"}.run(t, "apply", "-f", helloYAML)
	program{proa}.await(t, "2 Running", "status", "--data-dir", dataDir)
	program{proa, "kubectl"}.run(t, "create", "deployment", "stuck", "--image=images.example/absent")
	out, err := program{proa}.try("status", "--data-dir", dataDir)
	wantText(t, out+fmt.Sprint(err), "1 of 1 Ready", "deployment/stuck in default has 0 of 1", "CA expires never", "revision", "exit status 1")

	wantOneLine(t, reset("--yes"), "is using "+dataDir, "stop it")
	must(0, stop())
	_, err = program{proa}.try("status", "--data-dir", dataDir)
	wantText(t, fmt.Sprint(err), "proa up")
	if reset().Run() == nil || len(processes("/hello")) != 2 || len(networkOfProa()) == 0 {
		t.Fatal("reset went ahead with no answer")
	}

	mounted := filepath.Join(dataDir, "node", "disk")
	must(0, errors.Join(os.WriteFile(disk+"/mine", nil, 0o600), os.WriteFile(dataDir+"/mine", nil, 0o600),
		os.Mkdir(mounted, 0o700), syscall.Mount(disk, mounted, "", syscall.MS_BIND, "")))
	wantOneLine(t, reset("--yes"), mounted, "unmount it")
	must(0, syscall.Unmount(mounted, 0))
	confirmed := reset()
	confirmed.Stdin = strings.NewReader("yes\n")
	if out, err := confirmed.CombinedOutput(); err != nil {
		t.Fatalf("reset: %v\n%s", err, out)
	}
	for pattern, want := range map[string]int{disk + "/mine": 1, dataDir + "/mine": 1, dataDir + "/*": 1, "/run/proa": 0, "/run/proa/*": 0} {
		if found := must(filepath.Glob(pattern)); len(found) != want {
			t.Errorf("after reset, %s is %q", pattern, found)
		}
	}
	if pids, left := append(processes("/hello"), processes("proa-runtime")...), networkOfProa(); len(pids)+len(left) > 0 {
		t.Errorf("reset left processes %v and network %v", pids, left)
	}
}

func TestDoctor(t *testing.T) {
	setUp(t)
	doctor := program{proa, "doctor", "--data-dir", filepath.Join(t.TempDir(), "absent")}
	addNetwork(t)
	wantText(t, doctor.run(t), "ok    crun", "ok    data folder", "ok    forwarding")

	var rules nftables.Conn
	table := rules.AddTable(&nftables.Table{Name: "filter", Family: nftables.TableFamilyIPv4})
	rules.AddChain(&nftables.Chain{
		Name: "FORWARD", Table: table, Type: nftables.ChainTypeFilter,
		Hooknum: nftables.ChainHookForward, Priority: nftables.ChainPriorityFilter, Policy: new(nftables.ChainPolicyDrop),
	})
	must(0, rules.Flush())
	defer func() { rules.DelTable(table); must(0, rules.Flush()) }()
	t.Setenv("PATH", t.TempDir())
	out, err := doctor.try()
	wantText(t, out+fmt.Sprint(err), "install crun", "iptables -I FORWARD -s 10.244.0.0/16 -j ACCEPT", "exit status 1")
}

func TestProxyAlone(t *testing.T) {
	setUp(t)
	addNetwork(t)
	dataDir := t.TempDir()
	t.Setenv("KUBECONFIG", filepath.Join(dataDir, "admin.kubeconfig"))
	const forwarding = "/proc/sys/net/ipv4/ip_forward"
	must(0, os.WriteFile(forwarding, []byte("0"), 0))
	program{proa}.run(t, "proxy", "--init-only")
	wantText(t, string(must(os.ReadFile(forwarding))), "1")
	wantOneLine(t, exec.Command(proa, "proxy"), "no credentials", "--kubeconfig")

	background(t, "server", "--data-dir", dataDir)
	program{proa, "kubectl"}.await(t, "ok", "get", "--raw=/readyz")
	kubeconfig := filepath.Join(t.TempDir(), "proxy.kubeconfig")
	program{proa}.run(t, "kubeconfig", "system:kube-proxy", "--data-dir", dataDir, "--output", kubeconfig)
	stop := background(t, "proxy", "--kubeconfig", kubeconfig)
	program{proa, "kubectl"}.await(t, "ok", "get", "--raw=/readyz", "--server=https://10.96.0.1", "--request-timeout=2s")
	must(0, errors.Join(stop(), network.Remove()))
}

func TestWrittenConfigReadsBack(t *testing.T) {
	setUp(t)
	first, second := filepath.Join(t.TempDir(), "first.yaml"), filepath.Join(t.TempDir(), "second.yaml")
	program{proa}.run(t, "up", "--write-config-to", first, "--listen=:1", "--anonymous-auth=false", "--tls-san=a,b", "--node-labels=a=b,c=d",
		"--registry-mirror=docker.io=https://a.example", "--registry-mirror=docker.io=https://b.example", "--cluster-cidr=10.1.0.0/16")
	program{proa}.run(t, "up", "--config", first, "--write-config-to", second)
	text := string(must(os.ReadFile(second)))
	wantText(t, text, "\nlisten: :1\n", "\nanonymous-auth: \"false\"\n", "c=d", "- docker.io=https://b.example\n", "\n# data-dir: ")
	if text != string(must(os.ReadFile(first))) {
		t.Error("the settings changed on their way through the file")
	}
	wantOneLine(t, exec.Command(proa, "up", "--write-config-to", first), "exists", "a new file")
	wantOneLine(t, exec.Command(proa, "up", "--data-dir", t.TempDir(), "--registry-mirror=https://a.example"), "REGISTRY=URL")
}

func TestBackupAndRestore(t *testing.T) {
	setUp(t)
	old, restored, file := t.TempDir(), t.TempDir(), filepath.Join(t.TempDir(), "backup")
	server, maps := serve(t, old)
	kept := must(maps.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "kept"}}, metav1.CreateOptions{}))
	program{proa}.run(t, "backup", file, "--data-dir", old)
	must(0, server.Process.Kill())
	_ = server.Wait()
	wantOneLine(t, exec.Command(proa, "restore", file, "--data-dir", old), "not empty", "proa reset")
	program{proa}.run(t, "restore", file, "--data-dir", restored)
	serve(t, restored)
	if got, err := maps.Get(t.Context(), "kept", metav1.GetOptions{}); err != nil || got.UID != kept.UID {
		t.Errorf("the old client got %v, %v", got, err)
	}
}
