//go:build linux

package e2e

import (
	"io"
	"os/exec"
	"testing"

	"github.com/creack/pty"
)

func TestImportShowsProgressOnlyOnATerminal(t *testing.T) {
	setUp(t)
	t.Setenv("TERM", "xterm")
	command := func() *exec.Cmd { return exec.Command(proa, "image", "import", "--data-dir", t.TempDir(), helloImage) }
	if out := string(must(command().CombinedOutput())); out != "images.example/hello:1\n" {
		t.Errorf("into a pipe, import printed %q, want only the image's name", out)
	}
	cmd := command()
	terminal := must(pty.Start(cmd))
	defer terminal.Close()
	out, _ := io.ReadAll(terminal) // a terminal ends with an error
	must(0, cmd.Wait())
	wantText(t, string(out), "] 100% of ")
	wantText(t, string(out), "\r\x1b[Kimages.example/hello:1\r\n")
}
