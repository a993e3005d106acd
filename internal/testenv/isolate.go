//go:build linux

// Package testenv gives tests that run containers or change the network a throwaway host to do it on.
package testenv

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"

	"proa.dev/proa/internal/sandbox/confine"
)

// stageVariable tells the copies of a test binary apart: the first has none, then come "init" and "tests".
const stageVariable = "PROA_TEST_STAGE"

// A Runner is a *testing.M, or a benchmark that needs such a host too.
type Runner interface{ Run() (code int) }

// Isolate, called from TestMain, runs the tests on a host of their own and exits with their code. The host has a
// loopback link and no route out, an empty /run, and its own processes, mounts and cgroups, all of which end with
// the tests. Without root the tests are skipped, unless CI=true, where that would hide them: then they fail.
func Isolate(m Runner) {
	code, err := runStage(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, "isolate the tests:", err)
		code = max(code, 1)
	}
	os.Exit(code)
}

func runStage(m Runner) (int, error) {
	switch stage := os.Getenv(stageVariable); {
	case stage == "tests":
		return m.Run(), nil
	case stage == "init":
		if err := errors.Join(confine.Enter(), os.Setenv(stageVariable, "tests")); err != nil {
			return 1, err
		}
		exit, err := confine.Supervise(confine.Self, os.Args, os.Environ())
		return exit.Code, err
	case os.Geteuid() == 0:
		return runHost()
	case os.Getenv("CI") == "true":
		return 1, errors.New("they need root to create namespaces, and CI=true forbids skipping them")
	default:
		fmt.Println("SKIP: these tests need root to create namespaces")
		return 0, nil
	}
}

func runHost() (code int, err error) {
	cgroup, err := confine.PlanCgroup("proa-test-" + rand.Text()[:10])
	if err != nil {
		return 1, err
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT)
	defer func() { err = errors.Join(err, cgroup.Destroy()) }()
	if err := cgroup.Create(); err != nil {
		return 1, err
	}
	runtime.LockOSThread() // Pdeathsig follows the thread that started the child
	cmd := &exec.Cmd{
		Path: confine.Self, Args: os.Args, Env: append(os.Environ(), stageVariable+"=init"),
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		SysProcAttr: &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL},
	}
	if err := confine.Start(cmd, "proa-test", cgroup, nil); err != nil {
		return 1, err
	}
	go func() {
		for sig := range signals {
			_ = cmd.Process.Signal(sig)
		}
	}()
	if err := cmd.Wait(); err != nil && cmd.ProcessState.ExitCode() < 0 {
		return 1, err
	}
	return cmd.ProcessState.ExitCode(), nil
}
