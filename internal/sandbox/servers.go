//go:build linux

package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/wait"

	"proa.dev/proa/internal/pki"
)

// In a sandbox on etcd, each server and each member of etcd is a host, so that any one can fail alone. The control host
// then has only the bridge and [Sandbox.Front].
const (
	maxServers             = 7
	firstServer, firstEtcd = 221, 231 // in the LAN, above the nodes
	apiPort                = 6443
	etcdPort, etcdPeerPort = 2379, 2380
)

// Servers lists the hosts that run `proa server`.
func (s *Sandbox) Servers() []*Host {
	if s.Replicas == 0 {
		return s.Hosts[:1]
	}
	return s.Hosts[1+s.Replicas : 1+2*s.Replicas]
}

// EtcdMembers lists the hosts that run etcd.
func (s *Sandbox) EtcdMembers() []*Host { return s.Hosts[1 : 1+s.Replicas] }

func (h *Host) address(port uint16) string { return netip.AddrPortFrom(h.IP, port).String() }
func (h *Host) url(port uint16) string     { return "https://" + h.address(port) }

// findEtcd returns the program's full path, or "" if the sandbox has no use for one.
func (o Options) findEtcd() (string, error) {
	if o.Servers < 0 || o.Servers > maxServers {
		return "", fmt.Errorf("--servers is %d; a sandbox takes from 1 to %d", o.Servers, maxServers)
	}
	if o.Servers <= 1 && o.Etcd == "" {
		return "", nil
	}
	program, err := exec.LookPath(cmp.Or(o.Etcd, "etcd"))
	if err != nil {
		return "", fmt.Errorf("several servers need etcd 3.6 or later: %w; get it from https://etcd.io/docs/latest/install/, "+
			"and put it in PATH or name it with --etcd", err)
	}
	return filepath.Abs(program)
}

func (s *Sandbox) addServers(o Options) (err error) {
	if s.Etcd, err = o.findEtcd(); s.Etcd == "" {
		return err
	}
	s.Replicas = max(1, o.Servers)
	for n := range s.Replicas {
		s.Hosts = append(s.Hosts, &Host{Name: "etcd-" + strconv.Itoa(n+1), IP: s.address(firstEtcd + n)})
	}
	for n := range s.Replicas {
		s.Hosts = append(s.Hosts, &Host{Name: "server-" + strconv.Itoa(n+1), IP: s.address(firstServer + n)})
	}
	return nil
}

// startServers starts etcd and then the servers, unless the control host is the server.
func (s *Sandbox) startServers(ctx context.Context, fail context.CancelCauseFunc) error {
	if s.Replicas == 0 {
		return nil
	}
	if err := s.writeCredentials(); err != nil {
		return err
	}
	if err := s.startAll(ctx, s.EtcdMembers(), etcdPort, fail); err != nil {
		return err
	}
	return s.startAll(ctx, s.Servers(), apiPort, fail)
}

// startAll returns when each host listens on a port.
func (s *Sandbox) startAll(ctx context.Context, hosts []*Host, port uint16, fail context.CancelCauseFunc) error {
	for _, h := range hosts {
		if err := s.startHost(h, s.plugNode, fail); err != nil {
			return err
		}
	}
	for _, h := range hosts {
		knock := func() error {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", h.address(port))
			if err != nil {
				return err
			}
			return conn.Close()
		}
		err := wait.PollUntilContextCancel(ctx, 4*pollInterval, true, func(context.Context) (bool, error) { return s.control().inNetwork(knock) == nil, nil })
		if err != nil {
			return fmt.Errorf("wait for %s: %w", h.Name, err)
		}
	}
	return nil
}

// etcdFile is among etcd's credentials. Pods can reach etcd, so it has a CA of its own, and takes no client without it.
func (s *Sandbox) etcdFile(name string) string { return s.path("etcd-pki", name) }

func (s *Sandbox) writeCredentials() error {
	keys, err := pki.Export(s.PKIDir())
	if err != nil {
		return err
	}
	for _, h := range s.Servers() {
		if err := pki.Import(s.path(h.Name, "pki"), keys); err != nil {
			return err
		}
	}
	etcd, err := pki.Open(s.etcdFile(""))
	if err != nil {
		return err
	}
	var members []netip.Addr
	for _, h := range s.EtcdMembers() {
		members = append(members, h.IP)
	}
	serving, servingErr := etcd.CA.IssueServing("etcd", nil, members)
	client, clientErr := etcd.CA.IssueClient("proa")
	return errors.Join(servingErr, clientErr,
		os.WriteFile(s.etcdFile("serving.pem"), append(serving.CertPEM, serving.KeyPEM...), 0o600),
		os.WriteFile(s.etcdFile("client.pem"), append(client.CertPEM, client.KeyPEM...), 0o600))
}

func (s *Sandbox) etcdCommand(h *Host) []string {
	var peers []string
	for _, peer := range s.EtcdMembers() {
		peers = append(peers, peer.Name+"="+peer.url(etcdPeerPort))
	}
	ca, serving, client := s.etcdFile("ca.crt"), s.etcdFile("serving.pem"), s.etcdFile("client.pem")
	return []string{
		s.Etcd, "--name=" + h.Name, "--data-dir=" + s.path(h.Name), "--initial-cluster=" + strings.Join(peers, ","), "--log-level=warn",
		"--listen-client-urls=" + h.url(etcdPort), "--advertise-client-urls=" + h.url(etcdPort),
		"--listen-peer-urls=" + h.url(etcdPeerPort), "--initial-advertise-peer-urls=" + h.url(etcdPeerPort),
		"--client-cert-auth", "--trusted-ca-file=" + ca, "--cert-file=" + serving, "--key-file=" + serving, "--enable-grpc-gateway=false",
		"--peer-client-cert-auth", "--peer-trusted-ca-file=" + ca, "--peer-cert-file=" + serving, "--peer-key-file=" + serving,
		"--peer-client-cert-file=" + client, "--peer-client-key-file=" + client,
	}
}

// etcdFlags are for `proa server`.
func (s *Sandbox) etcdFlags() []string {
	if s.Replicas == 0 {
		return nil
	}
	var members []string
	for _, h := range s.EtcdMembers() {
		members = append(members, h.url(etcdPort))
	}
	return []string{
		"--etcd-servers=" + strings.Join(members, ","), "--etcd-cafile=" + s.etcdFile("ca.crt"),
		"--etcd-certfile=" + s.etcdFile("client.pem"), "--etcd-keyfile=" + s.etcdFile("client.pem"), "--tls-san=" + s.control().IP.String(),
	}
}
