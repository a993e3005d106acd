package join

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"proa.dev/proa/internal/join/tunnel"
	"proa.dev/proa/internal/pki"
)

// patience is how long the server has to answer.
const patience = time.Minute

// Config says who joins what.
type Config struct {
	Server string
	Token  string // needed only until the node has a certificate
	Dir    string // for the node's keys
	Name   string
	IP     netip.Addr
	Log    *slog.Logger
}

// A Member is a node with its credentials. Its clients pick up renewed certificates from their files.
type Member struct {
	Settings
	Agent, Network *rest.Config // they fail over while Servers runs
	Servers        *Servers
	CA             *x509.CertPool

	config                  Config
	agent, network, serving *credential
}

// Join returns once the node holds certificates. A node that holds them already starts without the server.
func Join(ctx context.Context, c Config) (*Member, error) {
	ca, bearer, err := c.trust(ctx)
	if err != nil {
		return nil, err
	}
	subject := pkix.Name{CommonName: NodePrefix + c.Name, Organization: []string{user.NodesGroup}}
	m := &Member{
		config: c, CA: x509.NewCertPool(),
		agent: c.credential("client", certificatesv1.KubeAPIServerClientKubeletSignerName, x509.CertificateRequest{Subject: subject}),
		network: c.credential("network", certificatesv1.KubeAPIServerClientSignerName,
			x509.CertificateRequest{Subject: pkix.Name{CommonName: NetworkPrefix + c.Name, Organization: []string{NetworkGroup}}}),
		serving: c.credential("serving", certificatesv1.KubeletServingSignerName,
			x509.CertificateRequest{Subject: subject, DNSNames: []string{c.Name}, IPAddresses: []net.IP{c.IP.AsSlice()}}),
	}
	m.CA.AppendCertsFromPEM(ca)
	if m.Servers, err = NewServers(c.Server, ca, filepath.Join(c.Dir, "servers"), c.Log); err != nil {
		return nil, err
	}
	m.Servers.Choose(ctx)
	as := func(file string) *rest.Config {
		return m.Servers.Failover(&rest.Config{Host: c.Server, TLSClientConfig: rest.TLSClientConfig{CAData: ca, CertFile: file, KeyFile: file}})
	}
	m.Agent, m.Network = as(m.agent.path), as(m.network.path)
	newcomer := as("")
	newcomer.BearerToken = bearer
	return m, m.establish(ctx, newcomer)
}

// trust returns the CA that the node has kept, or that its token pins.
func (c Config) trust(ctx context.Context) (ca []byte, bearer string, err error) {
	server, err := parseServer(c.Server)
	if err != nil {
		return nil, "", err
	}
	ca, err = os.ReadFile(c.caFile())
	if c.Token == "" {
		if errors.Is(err, fs.ErrNotExist) {
			err = errors.New("this machine has not joined a cluster; give it --token, from `proa token create`")
		}
		return ca, "", err
	}
	bearer, pin, err := splitToken(c.Token)
	if err != nil {
		return nil, "", err
	}
	if kept, err := cert.ParseCertsPEM(ca); err == nil {
		if !slices.ContainsFunc(kept, func(ca *x509.Certificate) bool { return pinOf(ca) == pin }) {
			return nil, "", errors.New("this machine is a node of another cluster; run `proa reset` first")
		}
		return ca, bearer, nil
	}
	pinned, err := fetchCA(ctx, server, pin)
	if err != nil {
		return nil, "", err
	}
	ca, err = cert.EncodeCertificates(pinned)
	return ca, bearer, err
}

func (c Config) caFile() string { return filepath.Join(c.Dir, "ca.crt") }

// ServingCert is for tls.Config.GetCertificate.
func (m *Member) ServingCert(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return m.serving.current.Load(), nil
}

// Tunnels returns the listener for what servers send over the connections that the node opens to them.
func (m *Member) Tunnels(ctx context.Context) net.Listener {
	return tunnel.Listen(ctx, m.Servers.List, &tls.Config{
		RootCAs: m.CA, MinVersion: tls.VersionTLS12,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return m.agent.current.Load(), nil },
	}, m.config.Log)
}

// Renew replaces each certificate, and its key, when three quarters of its life have passed. It runs until ctx ends.
func (m *Member) Renew(ctx context.Context) {
	for {
		pause := time.Minute // rather than until the next is due, since the clock may jump
		for _, c := range []*credential{m.agent, m.network, m.serving} {
			if !pki.Due(c.current.Load().Leaf, time.Now()) {
				continue
			}
			if err := m.renew(ctx, c); err != nil && ctx.Err() == nil {
				m.config.Log.Warn("can't renew a certificate", "expires", c.current.Load().Leaf.NotAfter, "error", err)
				if c.expired() {
					pause = 5 * time.Second
				}
				break
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}
