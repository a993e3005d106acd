// Package proatest runs a real Kubernetes control plane inside a Go test.
//
// It is the whole of `proa server`: admission, RBAC, custom resources, the scheduler and every controller, so garbage
// is collected and namespaces are deleted. It needs no root and downloads nothing, and parallel tests each get their own.
//
//	cluster := proatest.Start(t, proatest.Nodes(2))
//	manager, err := ctrl.NewManager(cluster.Config, ctrl.Options{})
package proatest

import (
	"io"
	"path/filepath"
	"testing"

	"github.com/spf13/pflag"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"proa.dev/proa/internal/server"
	"proa.dev/proa/internal/server/servertest"
)

// A Cluster is a running control plane on a loopback port.
type Cluster struct {
	// Config and Client are an administrator's, and have no rate limit.
	Config *rest.Config
	Client kubernetes.Interface
	// Kubeconfig is the path of the same credentials, for kubectl and Helm.
	Kubeconfig string

	inner *servertest.Cluster
}

// An Option changes what [Start] starts.
type Option func(*options)

type options struct {
	nodes int
	flags []string
	crds  []string
}

// Nodes adds n simulated nodes, named node-1 and so on. They run nothing: a pod that is scheduled to one becomes Running
// and Ready with an address, and goes at once when it is deleted. A status that the test then gives it stays.
func Nodes(n int) Option { return func(o *options) { o.nodes = n } }

// Flags passes flags of `proa server`, such as --controllers=*,-deployment.
func Flags(args ...string) Option { return func(o *options) { o.flags = append(o.flags, args...) } }

// Start returns a cluster that is ready, and stops it at the end of the test. Its warnings go to the test's log.
func Start(t testing.TB, with ...Option) *Cluster {
	t.Helper()
	var o options
	for _, option := range with {
		option(&o)
	}
	var pods server.Ranges
	inner := servertest.Start(t, func(config *server.Config) {
		flags := pflag.NewFlagSet("proatest", pflag.ContinueOnError)
		flags.SetOutput(io.Discard)
		config.AddFlags(flags)
		if err := flags.Parse(o.flags); err != nil {
			t.Fatalf("proatest.Flags: %v; see `proa server --help`", err)
		} else if flags.NArg() > 0 {
			t.Fatalf("proatest.Flags: %q is not a flag; write --name=value", flags.Arg(0))
		}
		pods, config.InMemory = config.PodRanges, !flags.Changed("data-dir")
	})
	if o.nodes > 0 {
		simulate(t, inner.Client, o.nodes, pods[0])
	}
	c := &Cluster{Config: inner.Config, Client: inner.Client, Kubeconfig: filepath.Join(inner.DataDir, "admin.kubeconfig"), inner: inner}
	c.define(t, o.crds)
	return c
}

// As returns the configuration of a client that is another user, with only the rights that RBAC grants them.
func (c *Cluster) As(t testing.TB, user string, groups ...string) *rest.Config {
	t.Helper()
	return c.inner.As(t, user, groups...)
}

// Eventually waits for check to return nil, and fails the test with its last error after a minute.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	servertest.Eventually(t, check)
}
