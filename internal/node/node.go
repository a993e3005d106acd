//go:build linux

// Package node assembles a node: a container runtime, the agent that drives it, and the network services.
package node

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"path/filepath"
	"slices"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"
	apiruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"proa.dev/proa/internal/node/agent"
	"proa.dev/proa/internal/node/network"
	"proa.dev/proa/internal/node/network/watch"
	"proa.dev/proa/internal/node/proxy"
	"proa.dev/proa/internal/node/runtime"
	"proa.dev/proa/internal/node/runtime/cni"
	"proa.dev/proa/internal/version"
)

// Config describes one node.
type Config struct {
	Name   string
	Dir    string     // state that outlasts a reboot
	RunDir string     // sockets and mounts
	IP     netip.Addr // found from the machine's routes if unset
	Port   int        // of the node's HTTPS server; 10250 if unset
	// Version is what the node reports as its kubelet version, such as v1.37.2+proa.1.0.0.
	Version string

	Agent       *rest.Config                                         // system:node:<Name>
	Network     *rest.Config                                         // the identity of the proxy, DNS and routes
	ServingCert func(*tls.ClientHelloInfo) (*tls.Certificate, error) // asked at each handshake, so it can be renewed
	ClientCA    *x509.CertPool                                       // signs the certificates that clients of Port present
	Tunnels     net.Listener                                         // of servers that come through the node's own connections; may be nil

	ClusterDNS    netip.Addr
	ClusterDomain string
	PodRanges     []netip.Prefix // the whole cluster's

	CRISocket string   // an outside runtime; the built-in one runs if unset
	Disable   []string // network services to leave to other programs
	// Runtime configures the built-in runtime. Its Dir and RunDir default to Dir/runtime and RunDir.
	Runtime runtime.Config
	// CNI is where the built-in runtime finds plugins, if the network service is disabled. If unset, it uses none.
	CNI        cni.Config
	Options    agent.Options
	PodNetwork network.Options
	Proxy      proxy.Options
	Log        *slog.Logger
	Started    func() // if set, is called once the runtime is up, whether or not the server answers
}

// AddFlags registers the node's own settings, under the stock kubelet's names where the job is the same.
// The node's name, folders, credentials and Disable are the caller's to fill in.
func (c *Config) AddFlags(fs *pflag.FlagSet) {
	fs.TextVar(&c.IP, "node-ip", c.IP, "the node's `address` (default: that of the default route's interface)")
	fs.IntVar(&c.Port, "port", cmp.Or(c.Port, defaultPort), "port of the node's HTTPS server, for logs, exec and metrics")
	fs.StringVar(&c.CRISocket, "cri-socket", c.CRISocket, "containerd's or CRI-O's socket (a path, unix:// or tcp://), in place of the built-in runtime")
	fs.StringVar(&c.CNI.ConfDir, "cni-conf-dir", defaultCNIConfDir, "`folder` of CNI configuration, with --disable network")
	fs.StringSliceVar(&c.CNI.BinDirs, "cni-bin-dir", []string{defaultCNIBinDir}, "`folders` of CNI plugins, with --disable network")
	c.Options.AddFlags(fs)
	c.PodNetwork.AddFlags(fs)
	c.Proxy.AddFlags(fs)
}

const (
	defaultPort                         = 10250
	defaultCNIConfDir, defaultCNIBinDir = "/etc/cni/net.d", "/opt/cni/bin"
)

// Run runs the node until ctx ends. Its pods keep running afterwards.
func Run(ctx context.Context, c Config) error {
	if err := c.complete(); err != nil {
		return err
	}
	if err := c.ensureRuntime(ctx); err != nil {
		return err
	}
	if c.Started != nil {
		c.Started()
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	endpoint, err := c.criEndpoint(ctx)
	if err != nil {
		return err
	}
	api := rest.CopyConfig(c.Agent)
	api.Wrap(watch.Redial(slog.New(slog.DiscardHandler))) // the network services say that the server is away
	client, err := newClient(api)
	if err != nil {
		return err
	}
	g, ctx := errgroup.WithContext(ctx)
	admit, err := c.startNetwork(ctx, g)
	if err != nil {
		return err
	}
	g.Go(func() error {
		return agent.Run(ctx, agent.Config{
			Name: c.Name, Dir: c.Dir, IP: c.IP, Port: c.Port, Version: c.Version,
			Client: client, CRIEndpoint: endpoint, LimitPods: c.CRISocket != "",
			ReviveRuntime: c.ensureRuntime, ServingCert: c.ServingCert, ClientCA: c.ClientCA, Tunnels: c.Tunnels,
			ClusterDNS: c.ClusterDNS, ClusterDomain: c.ClusterDomain, AdmitNetwork: admit, Options: c.Options, Log: c.Log,
		})
	})
	return g.Wait()
}

// complete fills in the defaults.
func (c *Config) complete() (err error) {
	c.Log = cmp.Or(c.Log, slog.Default())
	c.Port = cmp.Or(c.Port, defaultPort)
	c.Version = cmp.Or(c.Version, version.Git)
	c.ClusterDomain = cmp.Or(c.ClusterDomain, "cluster.local")
	// The runtime is another process, with another working folder.
	if c.Dir, err = filepath.Abs(c.Dir); err != nil {
		return err
	}
	c.Runtime.Dir = cmp.Or(c.Runtime.Dir, filepath.Join(c.Dir, "runtime"))
	c.Runtime.RunDir = cmp.Or(c.Runtime.RunDir, c.RunDir)
	c.Runtime.Log = cmp.Or(c.Runtime.Log, c.Log)
	if err := c.chooseCNI(); err != nil {
		return err
	}
	if !c.IP.IsValid() {
		c.IP, err = FindIP()
	}
	return err
}

// chooseCNI leaves pods' links to plugins if the built-in network is disabled.
func (c *Config) chooseCNI() error {
	switch {
	case c.CNI.ConfDir == "":
	case c.CRISocket == "" && slices.Contains(c.Disable, network.ServiceNetwork):
		c.Runtime.CNI = &c.CNI
	case c.CNI.ConfDir != defaultCNIConfDir || !slices.Equal(c.CNI.BinDirs, []string{defaultCNIBinDir}):
		return errors.New("--cni-conf-dir and --cni-bin-dir are for the built-in runtime with --disable network; add that, or leave them out")
	}
	return nil
}

// ensureRuntime starts the built-in runtime, unless it runs already or the node uses another.
func (c *Config) ensureRuntime(ctx context.Context) error {
	if c.CRISocket != "" {
		return nil
	}
	return runtime.Ensure(ctx, c.Runtime)
}

// newClient returns a client that speaks protobuf and leaves rate limits to the server.
func newClient(base *rest.Config) (kubernetes.Interface, error) {
	config := rest.CopyConfig(base)
	config.ContentType = apiruntime.ContentTypeProtobuf
	config.AcceptContentTypes = apiruntime.ContentTypeProtobuf + "," + apiruntime.ContentTypeJSON
	config.QPS = -1
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("build the node's API client: %w", err)
	}
	return client, nil
}
