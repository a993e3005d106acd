// Package servertest starts real control planes inside a test.
package servertest

import (
	"context"
	"log/slog"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"proa.dev/proa/internal/server"
)

// A Cluster is a control plane on a loopback port, with the administrator's credentials.
type Cluster struct {
	*server.Server
	DataDir string
	Config  *rest.Config
	Client  kubernetes.Interface
	// Stop shuts the server down and waits for it. The end of the test does too.
	Stop func()
}

// Start starts a control plane in a folder of its own. Each option edits its configuration first.
func Start(t testing.TB, options ...func(*server.Config)) *Cluster {
	t.Helper()
	config := server.Defaults()
	config.DataDir, config.Listen = t.TempDir(), "127.0.0.1:0"
	config.Log = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	for _, option := range options {
		option(&config)
	}
	ctx, cancel := context.WithCancel(context.Background())
	running, err := server.Start(ctx, config)
	if err != nil {
		cancel()
		t.Fatal(err)
	}
	c := &Cluster{Server: running, DataDir: config.DataDir, Stop: sync.OnceFunc(func() {
		cancel()
		if err := running.Wait(); err != nil {
			t.Error(err)
		}
	})}
	t.Cleanup(c.Stop)
	if c.Config, err = clientcmd.BuildConfigFromFlags("", filepath.Join(config.DataDir, "admin.kubeconfig")); err != nil {
		t.Fatal(err)
	}
	c.Config.QPS = -1
	c.Client = kubernetes.NewForConfigOrDie(c.Config)
	return c
}

// As returns the configuration of a client with a certificate for another user.
func (c *Cluster) As(t testing.TB, user string, groups ...string) *rest.Config {
	t.Helper()
	config, err := c.PKI().RESTConfig(c.URL(), user, groups...)
	if err != nil {
		t.Fatal(err)
	}
	config.QPS = -1
	return config
}

// Eventually waits for check to return nil, and fails the test with its last error after a minute.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(time.Minute)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(10 * time.Millisecond)
	}
}
