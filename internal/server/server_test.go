package server_test

import (
	"context"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/server"
	"proa.dev/proa/internal/server/servertest"
)

func TestRestartKeepsObjectsAndRevisions(t *testing.T) {
	t.Parallel()
	first := servertest.Start(t)
	maps := first.Client.CoreV1().ConfigMaps("default")
	kept := must(maps.Create(t.Context(), configMap("kept", "k", "v"), metav1.CreateOptions{}))
	last := must(maps.Create(t.Context(), configMap("gone"), metav1.CreateOptions{}))
	check(t, maps.Delete(t.Context(), "gone", metav1.DeleteOptions{}))
	first.Stop()

	second := servertest.Start(t, func(c *server.Config) { c.DataDir = first.DataDir })
	maps = second.Client.CoreV1().ConfigMaps("default")
	same(t, kept, must(maps.Get(t.Context(), "kept", metav1.GetOptions{})))
	again := must(maps.Create(t.Context(), configMap("gone"), metav1.CreateOptions{}))
	if revision(again) <= revision(last)+1 {
		t.Errorf("revision %d was given out again after %d and its delete", revision(again), revision(last))
	}
}

func TestStartUpErrorsNameTheFix(t *testing.T) {
	t.Parallel()
	running := servertest.Start(t)
	taken := must(net.Listen("tcp", "127.0.0.1:0"))
	defer taken.Close()
	newer := t.TempDir()
	check(t, os.WriteFile(filepath.Join(newer, "format"), []byte("99\n"), 0o600))
	for want, edit := range map[string]func(*server.Config){
		"pick another folder with --data-dir": func(c *server.Config) { c.DataDir = running.DataDir },
		"pick another address with --listen":  func(c *server.Config) { c.Listen = taken.Addr().String() },
		"run a newer proa":                    func(c *server.Config) { c.DataDir = newer },
		"choose ranges that are apart":        func(c *server.Config) { c.PodRanges = c.ServiceRanges },
	} {
		config := server.Defaults()
		config.DataDir, config.Listen, config.Log = t.TempDir(), "127.0.0.1:0", slog.New(slog.NewTextHandler(io.Discard, nil))
		edit(&config)
		if _, err := server.Start(t.Context(), config); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got %v, want one line that says %q", err, want)
		}
	}
}

func TestSecretsAreForTheOwnerAlone(t *testing.T) {
	t.Parallel()
	c := servertest.Start(t)
	files := append(must(filepath.Glob(c.DataDir+"/pki/*.key")), must(filepath.Glob(c.DataDir+"/*.kubeconfig"))...)
	if len(files) < 5 {
		t.Fatalf("found only %v", files)
	}
	for _, file := range append(files, c.DataDir+"/db") {
		if mode := must(os.Stat(file)).Mode().Perm(); mode&0o077 != 0 {
			t.Errorf("%s has mode %v", file, mode)
		}
	}
}

func TestEssentialsComeBack(t *testing.T) {
	t.Parallel()
	services := servertest.Start(t).Client.CoreV1().Services("default")
	before := must(services.Get(t.Context(), "kubernetes", metav1.GetOptions{}))
	check(t, services.Delete(t.Context(), "kubernetes", metav1.DeleteOptions{}))
	var after *corev1.Service
	servertest.Eventually(t, func() (err error) {
		after, err = services.Get(t.Context(), "kubernetes", metav1.GetOptions{})
		return err
	})
	same(t, before.Spec, after.Spec)
}

func TestShutdownFinishesRequestsAndEndsWatches(t *testing.T) {
	t.Parallel()
	c := servertest.Start(t)
	events := must(c.Client.CoreV1().Pods("").Watch(context.Background(), metav1.ListOptions{}))
	body, rest := io.Pipe()
	answered := make(chan int)
	go func() {
		answered <- send(t, c, "POST", "/api/v1/namespaces/default/configmaps", body, "Content-Type", "application/json").code
	}()
	// More than the connection will buffer, so that the handler is certainly running once this returns.
	must(io.WriteString(rest, `{"metadata":{"name":"late"}`+strings.Repeat(" ", 2<<20)))
	go c.Stop()
	for range events.ResultChan() {
	}
	must(io.WriteString(rest, "}"))
	check(t, rest.Close())
	same(t, 201, <-answered)
}
