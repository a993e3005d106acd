package join

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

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

// Join returns once the node holds valid certificates. A node that holds them already starts without the server.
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
	if err := m.enrol(ctx, newcomer); err != nil {
		return nil, err
	}
	for _, other := range []*credential{m.network, m.serving} {
		if !other.load() {
			if err := other.request(ctx, m.Agent); err != nil {
				return nil, err
			}
		}
	}
	return m, m.learnSettings(ctx)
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
		if pinOf(kept[0]) != pin {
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

// enrol spends the token on the node's first certificate, unless it has one.
func (m *Member) enrol(ctx context.Context, newcomer *rest.Config) error {
	if m.agent.load() {
		return nil
	}
	if held := m.agent.current.Load(); held != nil && held.Leaf.Subject.CommonName != m.agent.template.Subject.CommonName {
		return fmt.Errorf("this machine joined as %s; keep that name with --hostname-override, or run `proa reset`", held.Leaf.Subject.CommonName)
	}
	if newcomer.BearerToken == "" {
		return errors.New("this node has no valid certificate; check the clock, or delete its Node and give it a new --token")
	}
	if err := os.MkdirAll(m.config.Dir, 0o700); err != nil {
		return err
	}
	if err := pki.WriteFile(m.config.caFile(), newcomer.CAData); err != nil {
		return err
	}
	err := m.agent.request(ctx, newcomer)
	if err != nil && m.agent.current.Load() == nil {
		_ = os.Remove(m.config.caFile()) // it is a member of nothing yet
	}
	if apierrors.IsUnauthorized(err) {
		return errors.New("the token has expired or was deleted; make another with `proa token create`")
	}
	return err
}

// learnSettings asks the server, and falls back on its last answer.
func (m *Member) learnSettings(ctx context.Context) error {
	client, err := discovery.NewDiscoveryClientForConfig(m.Agent)
	if err != nil {
		return err
	}
	file := filepath.Join(m.config.Dir, "settings.json")
	answer, failure := client.RESTClient().Get().AbsPath(SettingsPath).Timeout(10 * time.Second).DoRaw(ctx)
	if failure == nil {
		err = pki.WriteFile(file, answer)
	} else if answer, err = os.ReadFile(file); err != nil {
		err = fmt.Errorf("ask the server for the cluster's settings: %w", failure)
	}
	if err != nil {
		return err
	}
	return json.Unmarshal(answer, &m.Settings)
}

// ServingCert is for tls.Config.GetCertificate.
func (m *Member) ServingCert(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return m.serving.current.Load(), nil
}

// Renew replaces each certificate, and its key, when three quarters of its life have passed. It runs until ctx ends.
func (m *Member) Renew(ctx context.Context) {
	for {
		pause := time.Hour // at most, since timers stand still while a machine sleeps
		for _, c := range []*credential{m.agent, m.network, m.serving} {
			if time.Now().After(c.due()) {
				if err := c.request(ctx, m.Agent); err != nil && ctx.Err() == nil {
					m.config.Log.Warn("can't renew a certificate", "expires", c.current.Load().Leaf.NotAfter, "error", err)
				}
			}
			pause = min(pause, time.Until(c.due()))
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(max(pause, time.Minute)):
		}
	}
}
