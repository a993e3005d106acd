//go:build linux

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"
	"github.com/vishvananda/netlink"

	"proa.dev/proa/internal/node/runtime"
)

// addNetwork gives the test's host an address and a default route, on a link that leads nowhere.
func addNetwork(t *testing.T) {
	link := netlink.NewVeth(netlink.NewLinkAttrs())
	link.Name, link.PeerName = "eth0", "nowhere"
	must(0, netlink.LinkAdd(link))
	t.Cleanup(func() { must(0, netlink.LinkDel(link)) })
	must(0, errors.Join(
		netlink.AddrAdd(link, must(netlink.ParseAddr("192.0.2.2/24"))),
		netlink.LinkSetUp(link),
		netlink.LinkSetUp(must(netlink.LinkByName("nowhere"))),
		netlink.RouteAdd(&netlink.Route{Gw: net.ParseIP("192.0.2.1")}),
	))
}

// up starts `proa up`, waits for it to say what to type next, and returns a function that stops it.
func up(t *testing.T, dataDir string) (stop func() error) {
	log := must(os.Create(filepath.Join(t.TempDir(), "up.log")))
	cmd := exec.CommandContext(t.Context(), proa, "up", "--data-dir", dataDir)
	cmd.Stdout, cmd.Stderr = log, log
	must(0, errors.Join(cmd.Start(), log.Close()))
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	t.Cleanup(func() { showLogs(t, log.Name()) })
	eventually(t, func() error {
		if len(ended) > 0 {
			t.Fatalf("up ended: %v", <-ended)
		}
		if !strings.Contains(string(must(os.ReadFile(log.Name()))), "kubectl get nodes") {
			return errors.New("up has not said what to type next")
		}
		return nil
	})
	return func() error { return errors.Join(cmd.Process.Signal(syscall.SIGTERM), <-ended) }
}

func TestUp(t *testing.T) {
	setUp(t)
	addNetwork(t)
	dataDir := t.TempDir()
	t.Cleanup(func() {
		config := runtime.Config{Dir: filepath.Join(dataDir, "node", "runtime"), RunDir: "/run/proa"}
		showLogs(t, filepath.Join(config.Dir, "runtime.log"))
		if err := errors.Join(runtime.Shutdown(context.Background(), config), unmountBelow(dataDir)); err != nil {
			t.Error(err)
		}
	})
	stop := up(t, dataDir)
	wantOneLine(t, exec.Command(proa, "up", "--data-dir", dataDir, "--listen=127.0.0.1:7443"), dataDir, "--data-dir")

	t.Setenv("KUBECONFIG", filepath.Join(dataDir, "admin.kubeconfig"))
	link := program{filepath.Join(t.TempDir(), "kubectl")}
	must(0, os.Symlink(must(filepath.Abs(proa)), link[0]))
	program{proa}.run(t, "image", "import", "--data-dir", dataDir, helloImage)
	program{proa}.await(t, "images.example/hello:1", "image", "list", "--data-dir", dataDir)
	program{kubectl}.run(t, "apply", "-f", helloYAML)
	link.run(t, "rollout", "status", "deployment/hello")

	jo := filepath.Join(t.TempDir(), "jo.kubeconfig")
	program{proa}.run(t, "kubeconfig", "jo", "--data-dir", dataDir, "--output", jo)
	if _, err := link.try("--kubeconfig", jo, "get", "pods"); !strings.Contains(fmt.Sprint(err), `User "jo" cannot list`) {
		t.Errorf("a user with no role got %v, want a refusal by name", err)
	}

	before := processes("/hello")
	if err := stop(); err != nil {
		t.Errorf("after SIGTERM, up ended with %v", err)
	}
	stop = up(t, dataDir)
	program{proa, "kubectl"}.run(t, "run", "client", "--image=images.example/hello:1", "--restart=OnFailure", "--", "http://hello")
	link.await(t, "Succeeded", "get", "pod/client", "-o", "jsonpath={.status.phase}")
	link.await(t, "Hello from hello-", "logs", "client")
	if after := processes("/hello"); len(before) != 2 || !slices.Equal(before, after) {
		t.Errorf("the containers were %v and are %v, want the same two", before, after)
	}
	must(0, stop())
}

// wantOneLine runs a command that must fail with a single line that holds each of want: its cause and its fix.
func wantOneLine(t *testing.T, cmd *exec.Cmd, want ...string) {
	t.Helper()
	var out strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &out
	must(0, cmd.Start())
	defer time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }).Stop()
	err := cmd.Wait()
	missing := slices.ContainsFunc(want, func(text string) bool { return !strings.Contains(out.String(), text) })
	if cmd.ProcessState.ExitCode() != 1 || strings.Count(out.String(), "\n") != 1 || missing {
		t.Errorf("%s ended with %v and printed %q, want status 1 and one line with %q", cmd, err, &out, want)
	}
}

func TestErrorsAreOneLine(t *testing.T) {
	setUp(t)
	addNetwork(t)
	start := func(args ...string) *exec.Cmd {
		return exec.Command(proa, append([]string{"up", "--data-dir", t.TempDir()}, args...)...)
	}

	// The repository may be in a folder that only root can enter.
	must(0, errors.Join(os.WriteFile("/run/proa-for-all", nil, 0o755), syscall.Mount(proa, "/run/proa-for-all", "", syscall.MS_BIND, "")))
	defer func() { must(0, syscall.Unmount("/run/proa-for-all", syscall.MNT_DETACH)) }()
	nobody := start()
	nobody.Path, nobody.SysProcAttr = "/run/proa-for-all", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	wantOneLine(t, nobody, "needs root", "sudo")

	bare := start()
	bare.Env = append(os.Environ(), "PATH="+t.TempDir())
	wantOneLine(t, bare, "neither crun nor runc", "install crun")

	taken := must(net.Listen("tcp", "127.0.0.1:0"))
	defer taken.Close()
	wantOneLine(t, start("--listen", taken.Addr().String()), taken.Addr().String(), "--listen")

	config := filepath.Join(t.TempDir(), "proa.yaml")
	must(0, os.WriteFile(config, []byte("lisen: ':1'\n"), 0o600))
	wantOneLine(t, start("--config", config), `unknown key "lisen"`, `did you mean "listen"`)
	wantOneLine(t, start("--lisen=:1"), "unknown flag", `did you mean "--listen"`)
	wantOneLine(t, exec.Command(proa, "cluster", "craete", "a", "--isolated"), "unknown command", "proa cluster create")
	wantOneLine(t, exec.Command(proa, "cluster", "exec", "absent", "--", "true"), "no such sandbox", "proa cluster list")
	wantOneLine(t, exec.Command(proa, "kubeconfig", "jo", "--data-dir", t.TempDir()), "no cluster", "proa up")
}

// unmountBelow removes the mounts of pods' volumes, which outlast proa as their pods do.
func unmountBelow(dir string) error {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	for _, mount := range slices.Backward(mounts) {
		err = errors.Join(err, syscall.Unmount(mount.Mountpoint, syscall.MNT_DETACH))
	}
	return err
}
