//go:build linux

// Package e2e drives the built binary as a user does, with stock kubectl, on a host of its own.
package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"proa.dev/proa/internal/testenv"
)

const (
	repository = "../.."
	proa       = repository + "/bin/proa"
	kubectl    = repository + "/bin/stock/kubectl"
	helloImage = repository + "/bin/images/hello.tar"
	helloYAML  = repository + "/examples/hello/hello.yaml"
	busybox    = "images.example/busybox:1"
	patience   = 2 * time.Minute
)

func TestMain(m *testing.M) {
	// Before isolation, since Go may have modules to fetch, and only in the first of this binary's copies.
	const builtVariable = "PROA_E2E_BUILT"
	if os.Getenv(builtVariable) == "" && os.Geteuid() == 0 {
		for _, args := range [][]string{{"make", "-C", repository, "build", "hello"}, {"go", "build", "-o", kubectl, "./kubectl"}} {
			if out, err := exec.Command(args[0], args[1:]...).CombinedOutput(); err != nil {
				fmt.Fprintf(os.Stderr, "%s: %v\n%s", strings.Join(args, " "), err, out)
				os.Exit(1)
			}
		}
		must(0, os.Setenv(builtVariable, "yes"))
	}
	testenv.Isolate(m)
}

// setUp keeps a test's files apart from the user's, and tells `go test` that its result depends on proa's source.
func setUp(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("PROA_SANDBOX_DIR", t.TempDir())
	for _, name := range []string{"KUBECONFIG", "SUDO_UID", "KUBERNETES_SERVICE_HOST", "HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"} {
		t.Setenv(name, "")
	}
	for _, source := range []string{"cmd", "internal", "examples", "go.mod", "Makefile"} {
		must(0, filepath.WalkDir(filepath.Join(repository, source), func(_ string, _ fs.DirEntry, err error) error { return err }))
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A program is the start of a command line.
type program []string

func (p program) try(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, p[0], append(p[1:len(p):len(p)], args...)...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", cmd, err, out, &stderr)
	}
	return string(out), err
}

func (p program) run(t *testing.T, args ...string) string {
	t.Helper()
	out, err := p.try(args...)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

// await repeats a command until it succeeds and prints want.
func (p program) await(t *testing.T, want string, args ...string) {
	t.Helper()
	eventually(t, func() error {
		out, err := p.try(args...)
		if err == nil && !strings.Contains(out, want) {
			err = fmt.Errorf("%q printed %q, want %q", args, out, want)
		}
		return err
	})
}

func eventually(t *testing.T, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
		if err := check(); err == nil {
			return
		} else if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

// processes lists those whose command line starts with args. Only what these tests started is in sight.
func processes(args ...string) (pids []int) {
	for _, path := range must(filepath.Glob("/proc/[0-9]*/cmdline")) {
		if line, _ := os.ReadFile(path); strings.HasPrefix(string(line), strings.Join(args, "\x00")+"\x00") {
			pids = append(pids, must(strconv.Atoi(filepath.Base(filepath.Dir(path)))))
		}
	}
	return pids
}

// showLogs prints the end of each log that matches a pattern, if the test has failed.
func showLogs(t *testing.T, patterns ...string) {
	if !t.Failed() {
		return
	}
	for _, pattern := range patterns {
		for _, path := range must(filepath.Glob(pattern)) {
			log := must(os.ReadFile(path))
			t.Logf("%s ends:\n%s", path, log[max(0, len(log)-6000):])
		}
	}
}
