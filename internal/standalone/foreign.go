//go:build linux

package standalone

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"

	"proa.dev/proa/internal/node"
	"proa.dev/proa/internal/node/network"
	"proa.dev/proa/internal/server"
)

// Foreign is what a node needs of a cluster that proa does not serve, and so can't tell it by joining.
type Foreign struct {
	Kubeconfig, NetworkKubeconfig   string
	CertFile, KeyFile, ClientCAFile string
	ClusterDNS                      netip.Addr
	PodRanges                       []netip.Prefix
}

// Flags returns the settings under the names that the stock kubelet and kube-proxy give them.
func (f *Foreign) Flags() *pflag.FlagSet {
	defaults, fs := server.Defaults(), pflag.NewFlagSet("", pflag.ContinueOnError)
	fs.StringVar(&f.Kubeconfig, "kubeconfig", "", "`file` of a kubelet's credentials, to be a node of a stock cluster, in place of --server and --token")
	fs.StringVar(&f.NetworkKubeconfig, "network-kubeconfig", "", "with --kubeconfig: `file` of credentials for the network services (default: the same)")
	fs.StringVar(&f.CertFile, "tls-cert-file", "", "with --kubeconfig: PEM `file` of the node's serving certificate (default: a self-signed one)")
	fs.StringVar(&f.KeyFile, "tls-private-key-file", "", "with --kubeconfig: PEM `file` of the key for --tls-cert-file")
	fs.StringVar(&f.ClientCAFile, "client-ca-file", "", "with --kubeconfig: PEM `file` of the CA of the node's clients (default: the kubeconfig's)")
	fs.TextVar(&f.ClusterDNS, "cluster-dns", defaults.ClusterDNS(), "with --kubeconfig: the `address` of the cluster's DNS")
	fs.Var((*network.RangesFlag)(&f.PodRanges), "cluster-cidr", "with --kubeconfig: the whole cluster's pod `ranges` (default "+defaults.PodRanges[0].String()+")")
	return fs
}

// Run runs a node with these credentials until ctx ends. Renewing them is the operator's job.
func (f *Foreign) Run(ctx context.Context, machine node.Config, dataDir string) (err error) {
	if err := complete(&machine, dataDir); err != nil {
		return err
	}
	if machine.Agent, err = clientcmd.BuildConfigFromFlags("", f.Kubeconfig); err != nil {
		return fmt.Errorf("read --kubeconfig: %w", err)
	}
	if machine.Network, err = clientcmd.BuildConfigFromFlags("", cmp.Or(f.NetworkKubeconfig, f.Kubeconfig)); err != nil {
		return fmt.Errorf("read --network-kubeconfig: %w", err)
	}
	machine.ClusterDNS, machine.PodRanges = f.ClusterDNS, f.PodRanges
	if len(f.PodRanges) == 0 {
		machine.PodRanges = server.Defaults().PodRanges
	}
	if err := errors.Join(f.trustClients(&machine), f.serve(&machine)); err != nil {
		return err
	}
	return run(ctx, machine)
}

func (f *Foreign) trustClients(machine *node.Config) (err error) {
	ca := &rest.Config{TLSClientConfig: rest.TLSClientConfig{CAFile: cmp.Or(f.ClientCAFile, machine.Agent.CAFile)}}
	if f.ClientCAFile == "" {
		ca.CAData = machine.Agent.CAData
	}
	if err = rest.LoadTLSFiles(ca); err == nil {
		machine.ClientCA, err = cert.NewPoolFromBytes(ca.CAData)
	}
	if err != nil {
		return fmt.Errorf("read the CA of the node's clients: %w; name it with --client-ca-file", err)
	}
	return nil
}

// serve reads the certificate at each handshake, so that a renewed one needs no restart.
func (f *Foreign) serve(machine *node.Config) error {
	load := func() (tls.Certificate, error) { return tls.LoadX509KeyPair(f.CertFile, f.KeyFile) }
	if f.CertFile == "" && f.KeyFile == "" {
		certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey(machine.Name, []net.IP{machine.IP.AsSlice()}, nil)
		if err != nil {
			return err
		}
		pair, err := tls.X509KeyPair(certPEM, keyPEM)
		load = func() (tls.Certificate, error) { return pair, err }
	}
	machine.ServingCert = func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		pair, err := load()
		return &pair, err
	}
	if _, err := load(); err != nil {
		return fmt.Errorf("read --tls-cert-file and --tls-private-key-file: %w", err)
	}
	return nil
}
