//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// steering would clear a terminal, in both spellings, forge a line, and reverse what follows. JSON and Go read it alike.
const steering = `\u001b[2J\u009b2J\r\nforged\u202e`

func wantNoSteering(t *testing.T, what, text string) {
	t.Helper()
	if !strings.Contains(text, "forged") || strings.ContainsAny(text, "\x1b\u009b\r\u202e") || strings.Contains(text, "\nforged") {
		t.Errorf("%s is %q, want the user's text with nothing that a terminal acts on", what, text)
	}
}

func TestUsersTextSteersNoTerminal(t *testing.T) {
	setUp(t)
	dataDir, manifests, log := t.TempDir(), t.TempDir(), must(os.Create(filepath.Join(t.TempDir(), "log")))
	must(0, os.WriteFile(filepath.Join(manifests, must(strconv.Unquote(`"`+steering+`.yaml"`))), []byte("["), 0o600))
	server := exec.CommandContext(t.Context(), proa, "server", "--data-dir", dataDir, "--listen=127.0.0.1:0", "--manifests-dir", manifests)
	server.Stderr = log
	must(0, errors.Join(server.Start(), log.Close()))
	t.Cleanup(func() { _ = server.Wait() })
	cat, admin := program{"cat"}, program{kubectl, "--kubeconfig", filepath.Join(dataDir, "admin.kubeconfig")}
	cat.await(t, "forged", log.Name())
	wantNoSteering(t, "the log", cat.run(t, log.Name()))

	admin.await(t, "created", "run", "web", "--image=web")
	admin.run(t, "patch", "pod/web", "--subresource=status", "-p", `{"status": {"phase": "`+steering+`"}}`)
	wantNoSteering(t, "the status", program{proa}.run(t, "status", "--data-dir", dataDir))

	admin.run(t, "create", "secret", "generic", "bootstrap-token-abcdef", "--namespace=kube-system", "--type=bootstrap.kubernetes.io/token")
	admin.run(t, "patch", "secret/bootstrap-token-abcdef", "--namespace=kube-system", "-p", `{"stringData": {"auth-extra-groups": "`+steering+`"}}`)
	wantNoSteering(t, "the list of tokens", program{proa}.run(t, "token", "list", "--data-dir", dataDir))

	layout := t.TempDir()
	must(0, os.WriteFile(filepath.Join(layout, "manifest.json"), []byte(`[{"Config": "`+steering+`"}]`), 0o600))
	_, err := program{proa}.try("image", "import", "--data-dir", dataDir, layout)
	wantNoSteering(t, "an error", fmt.Sprint(err))
}
