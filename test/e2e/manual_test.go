//go:build linux

package e2e

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

// TestTheManualsCommands types what the pages say to type, in their order.
func TestTheManualsCommands(t *testing.T) {
	for _, page := range []string{"README.md", "docs/getting-started.md"} {
		t.Run(filepath.Base(page), func(t *testing.T) {
			setUp(t)
			addNetwork(t)
			text := string(must(os.ReadFile(filepath.Join(repository, page))))
			actAsANewMachine(t)
			r := reader{t: t}
			defer r.interrupt()
			for i, part := range strings.Split(text, "```") {
				r.follow(part, i%2 == 1)
			}
			if r.typed == 0 {
				t.Error("the page has no proa command")
			}
		})
	}
}

// actAsANewMachine installs proa, goes to the checkout, and hides the machine's own cluster and service.
func actAsANewMachine(t *testing.T) {
	bind := func(from, to string) {
		must(0, syscall.Mount(from, to, "", syscall.MS_BIND, ""))
		t.Cleanup(func() { must(0, syscall.Unmount(to, syscall.MNT_DETACH)) })
	}
	checkout, bin := must(os.MkdirTemp("", "checkout")), t.TempDir()
	// Not a TempDir, whose removal would delete the checkout if that were still mounted there.
	t.Cleanup(func() { must(0, os.Remove(checkout)) })
	bind(repository, checkout) // it may be below a folder that is about to be hidden
	t.Chdir(checkout)
	for _, dir := range []string{"/var/lib", "/etc/systemd/system", "/etc/proa"} {
		if _, err := os.Stat(dir); err == nil {
			bind(t.TempDir(), dir)
		}
	}
	must(0, errors.Join(
		os.Symlink(filepath.Join(checkout, "bin/proa"), filepath.Join(bin, "proa")),
		os.WriteFile(filepath.Join(bin, "sudo"), []byte("#!/bin/sh\nexec \"$@\"\n"), 0o755), // the tests are root already
	))
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
}

// A reader follows a page.
type reader struct {
	t          *testing.T
	typed      int
	printed    string    // by the last block of commands
	foreground *exec.Cmd // what runs in the first terminal
}

// follow types a block of commands, checks a block of their output, or does as prose says.
func (r *reader) follow(part string, isBlock bool) {
	switch language, body, _ := strings.Cut(part, "\n"); {
	case !isBlock && strings.Contains(part, "Press Ctrl-C"):
		r.interrupt()
	case isBlock && language == "sh":
		r.printed = ""
		for line := range strings.Lines(body) {
			r.enter(strings.TrimSpace(line))
		}
	case isBlock && language == "text":
		pattern := strings.ReplaceAll(regexp.QuoteMeta(strings.TrimSpace(body)), "…", ".*")
		if !regexp.MustCompile(pattern).MatchString(r.printed) {
			r.t.Errorf("the page shows:\n%sand the commands printed:\n%s", body, r.printed)
		}
	}
}

func (r *reader) enter(line string) {
	switch words := strings.Fields(strings.TrimPrefix(line, "sudo ")); {
	case len(words) == 0:
	case words[0] == "make": // these would build, install or start this very test
		program{"sh", "-c"}.run(r.t, "grep -q '^"+words[1]+":' Makefile")
	case words[0] != "proa":
		r.t.Errorf("no test runs %q", line)
	case words[1] == "up" || words[1] == "server":
		r.typed++
		r.start(line)
	default:
		r.typed++
		r.printed += program{"sh", "-c"}.run(r.t, line)
	}
}

func (r *reader) start(line string) {
	log := must(os.Create(filepath.Join(r.t.TempDir(), "log")))
	r.t.Cleanup(func() { showLogs(r.t, log.Name()) })
	r.foreground = exec.Command("sh", "-c", "exec "+line)
	r.foreground.Stdout, r.foreground.Stderr = log, log
	must(0, errors.Join(r.foreground.Start(), log.Close()))
	program{"cat"}.await(r.t, "In another terminal", log.Name())
}

func (r *reader) interrupt() {
	if r.foreground == nil {
		return
	}
	if err := errors.Join(r.foreground.Process.Signal(os.Interrupt), r.foreground.Wait()); err != nil {
		r.t.Errorf("after Ctrl-C: %v", err)
	}
	r.foreground = nil
}
