//go:build linux

package e2e

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestInstallKeepsTextAsText(t *testing.T) {
	setUp(t)
	root, home := t.TempDir(), filepath.Join(t.TempDir(), "100% my tools")
	odd := filepath.Join(home, "proa")
	must(0, errors.Join(os.Mkdir(home, 0o700), os.Symlink(must(filepath.Abs(proa)), odd)))
	const text = "a %h $HOME \"b\"\nExecStartPre=/bin/false"
	program{odd}.run(t, "install", "node", "--root", root, "--server=https://192.0.2.2:6443", "--token", text, "--data-dir=data")
	program{odd}.run(t, "install", "node", "--root", root, "--max-pods=7")

	unit, settings := root+"/etc/systemd/system/proa.service", root+"/etc/proa/node.yaml"
	wantText(t, string(must(os.ReadFile(unit))), "Type=notify", `100%% my tools/proa" node --config /etc/proa/node.yaml`+"\n")
	if verify, err := exec.LookPath("systemd-analyze"); err == nil {
		if out, err := exec.Command(verify, "verify", "--man=no", unit).CombinedOutput(); err != nil || strings.Contains(string(out), "proa.service") {
			t.Errorf("systemd finds fault with the unit: %v\n%s", err, out)
		}
	}
	if mode := must(os.Stat(settings)).Mode(); mode != 0o600 {
		t.Errorf("the file with the token has mode %v", mode)
	}
	got, want := filepath.Join(root, "got.yaml"), filepath.Join(root, "want.yaml")
	program{proa}.run(t, "node", "--config", settings, "--write-config-to", got)
	program{proa}.run(t, "node", "--server=https://192.0.2.2:6443", "--token", text, "--data-dir", must(filepath.Abs("data")), "--max-pods=7", "--write-config-to", want)
	wantText(t, string(must(os.ReadFile(got))), string(must(os.ReadFile(want))))

	wantOneLine(t, exec.Command(proa, "install", "node", "--root", t.TempDir()), "--server", "proa token create")
	must(0, os.WriteFile(unit, []byte("[Service]\n"), 0o600))
	wantOneLine(t, exec.Command(proa, "install", "--root", root), unit, "move it away")
}

// The test stands in for systemd: it runs the unit's command, and listens for its word.
func TestInstalledServiceRunsAndResets(t *testing.T) {
	setUp(t)
	addNetwork(t)
	layers, dataDir, rootDir := t.TempDir(), t.TempDir(), t.TempDir()
	must(0, errors.Join(syscall.Mount("tmpfs", layers, "tmpfs", 0, ""), os.Mkdir(layers+"/upper", 0o755), os.Mkdir(layers+"/work", 0o755)))
	must(0, syscall.Mount("overlay", "/etc", "overlay", 0, "lowerdir=/etc,upperdir="+layers+"/upper,workdir="+layers+"/work"))
	t.Cleanup(func() {
		must(0, errors.Join(syscall.Unmount("/etc", syscall.MNT_DETACH), syscall.Unmount(layers, syscall.MNT_DETACH)))
	})
	must(0, os.MkdirAll(rootDir+"/plugins/of-another-kubelet", 0o700))
	program{proa}.run(t, "install", "--root=/", "--data-dir", dataDir, "--root-dir", rootDir)

	socket := must(net.ListenPacket("unixgram", "/run/notify"))
	defer socket.Close()
	t.Setenv("NOTIFY_SOCKET", "/run/notify")
	_, line, _ := strings.Cut(string(must(os.ReadFile("/etc/systemd/system/proa.service"))), "ExecStart=")
	line, _, _ = strings.Cut(line[strings.Index(line, `" `)+2:], "\n")
	stop := background(t, strings.Fields(line)...)
	word := make([]byte, 64)
	must(0, socket.SetDeadline(time.Now().Add(patience)))
	n, _, err := socket.ReadFrom(word)
	wantText(t, string(word[:must(n, err)]), "READY=1")
	k := program{proa, "kubectl", "--kubeconfig", filepath.Join(dataDir, "admin.kubeconfig")}
	wantText(t, k.run(t, "get", "--raw=/readyz"), "ok")
	program{proa}.run(t, "image", "import", "--data-dir", dataDir, helloImage)
	k.run(t, "apply", "-f", helloYAML)
	k.run(t, "rollout", "status", "deployment/hello")
	must(0, stop())

	wantOneLine(t, exec.Command(proa, "reset", "--yes", "--data-dir", t.TempDir()), "nothing of proa's")
	must(os.Stat(rootDir + "/pods"))
	program{proa}.run(t, "reset", "--yes", "--data-dir", dataDir)
	for pattern, want := range map[string]int{"/etc/proa": 0, "/etc/systemd/system/proa.*": 0, "/etc/systemd/system/*/proa.*": 0, dataDir: 0, rootDir + "/*": 1, rootDir + "/plugins/*": 1} {
		if found := must(filepath.Glob(pattern)); len(found) != want {
			t.Errorf("after reset, %s is %q", pattern, found)
		}
	}
}

func TestShellCompletion(t *testing.T) {
	setUp(t)
	wantText(t, program{proa}.run(t, "completion", "bash"), "__start_proa")
	wantText(t, program{proa}.run(t, "__complete", "install", "node", "--tok"), "--token")
	wantText(t, program{proa}.run(t, "__complete", "kubectl", "rollout", "und"), "undo")
}
