//go:build linux

package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/certificate/csr"

	"proa.dev/proa/internal/join"
)

// serveForJoining starts a control plane at 192.0.2.2, and returns the arguments that `proa token create` prints.
func serveForJoining(t *testing.T, flags ...string) (command []string, dataDir string) {
	setUp(t)
	addNetwork(t)
	dataDir = t.TempDir()
	t.Setenv("KUBECONFIG", filepath.Join(dataDir, "admin.kubeconfig"))
	background(t, append([]string{"server", "--data-dir", dataDir}, flags...)...)
	program{proa, "kubectl"}.await(t, "ok", "get", "--raw=/readyz")
	printed := program{proa}.run(t, "token", "create", "--data-dir", dataDir)
	wantText(t, printed, "proa node --server https://192.0.2.2:6443 --token ")
	return strings.Fields(printed)[1:], dataDir
}

func TestJoin(t *testing.T) {
	command, _ := serveForJoining(t, "--service-cluster-ip-range=10.50.0.0/16", "--cluster-cidr=10.60.0.0/16")
	must(0, netlink.AddrAdd(must(netlink.LinkByName("eth0")), must(netlink.ParseAddr("192.0.2.3/24"))))
	dataDir, k := t.TempDir(), program{proa, "kubectl"}
	own := []string{"--data-dir", dataDir, "--hostname-override=one", "--node-ip=192.0.2.3"}
	wantOneLine(t, exec.Command(proa, append(command[:3:3], own...)...), "has not joined", "--token")
	stop := background(t, append(command, own...)...)
	k.await(t, " Ready", "get", "node/one")
	program{proa}.run(t, "image", "import", "--data-dir", dataDir, helloImage)
	k.run(t, "apply", "-f", helloYAML)
	k.run(t, "rollout", "status", "deployment/hello")

	must(0, stop())
	k.run(t, "-n", "kube-system", "delete", "secrets", "--field-selector=type=bootstrap.kubernetes.io/token")
	stop = background(t, append(command[:3:3], own...)...)
	k.run(t, "run", "client", "--image=images.example/hello:1", "--restart=OnFailure", "--", "http://hello")
	k.await(t, "Succeeded 10.60.", "get", "pod/client", "-o", "jsonpath={.status.phase} {.status.podIP}")
	k.await(t, "Hello from hello-", "logs", "client")
	wantOneLine(t, exec.Command(proa, "reset", "--yes", "--data-dir", dataDir), "is using", "stop it")
	must(0, stop())
	program{proa}.run(t, "reset", "--yes", "--data-dir", dataDir)
	if _, err := os.Stat(dataDir); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("after reset, the node's folder gives %v", err)
	}
}

func TestJoinGivesOnlyWhatIsFree(t *testing.T) {
	// So short a life makes a certificate due for renewal at once, since it is backdated.
	command, dataDir := serveForJoining(t, "--tls-san=*.api.example", "--cluster-signing-duration=90s")
	k, token := program{proa, "kubectl"}, command[4]
	try := func(token, name, ip string) (*join.Member, error) {
		return join.Join(t.Context(), join.Config{Server: command[2], Token: token, Dir: t.TempDir(), Name: name, IP: netip.MustParseAddr(ip), Log: slog.Default()})
	}
	one := must(try(token, "one", "192.0.2.11"))
	register := func(name, ip string) {
		file := filepath.Join(t.TempDir(), "node.yaml")
		must(0, os.WriteFile(file, fmt.Appendf(nil, "{apiVersion: v1, kind: Node, metadata: {name: %s}, status: {addresses: [{type: InternalIP, address: %s}]}}", name, ip), 0o600))
		k.run(t, "create", "--validate=false", "-f", file)
	}
	register("local", "192.0.2.12")
	expired := strings.Fields(program{proa}.run(t, "token", "create", "--data-dir", dataDir, "--ttl=1ns"))[5]
	for _, test := range []struct{ token, name, ip, want string }{
		{token[:24] + strings.Repeat("0", 64), "a", "192.0.2.20", "not of the cluster"},
		{token[:23], "a", "192.0.2.20", "not a join token"},
		{expired, "a", "192.0.2.20", "expired"},
		{token, "one", "192.0.2.20", "has joined as one"},
		{token, "local", "192.0.2.20", "there is a node named local"},
		{token, "kubernetes", "192.0.2.20", "a name of the API server"},
		{token, "x.api.example", "192.0.2.20", "a name of the API server"},
		{token, "b", "192.0.2.2", "is the API server's"},
		{token, "c", "10.96.0.10", "not one that a machine can have"},
		{token, "d", "192.0.2.11", "certified for the node one"},
		{token, "e", "192.0.2.12", "of the node local"},
	} {
		_, err := try(test.token, test.name, test.ip)
		if wantText(t, fmt.Sprint(err), test.want); strings.Contains(fmt.Sprint(err), token[7:23]) {
			t.Errorf("the error holds the token: %v", err)
		}
	}
	wantText(t, fmt.Sprint(askToServe(t, one.Agent, "one", "local")), "no host but one")

	first := must(one.ServingCert(nil))
	go one.Renew(t.Context())
	eventually(t, func() error {
		if must(one.ServingCert(nil)).Leaf.Equal(first.Leaf) {
			return errors.New("the serving certificate is not renewed")
		}
		return nil
	})

	register("one", "192.0.2.11")
	k.await(t, "Node", "-n", "kube-system", "get", "configmap/proa-node.one", "-o", "jsonpath={.metadata.ownerReferences[*].kind}")
	k.run(t, "delete", "node/one")
	if _, err := try(token, "one", "192.0.2.11"); err != nil {
		t.Errorf("a deleted node's name and address are not free: %v", err)
	}
}

func askToServe(t *testing.T, as *rest.Config, node, host string) error {
	client, key := kubernetes.NewForConfigOrDie(as), must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	request := must(cert.MakeCSR(key, &pkix.Name{CommonName: "system:node:" + node, Organization: []string{"system:nodes"}}, []string{host}, []net.IP{}))
	name, uid, err := csr.RequestCertificateWithContext(t.Context(), client, request, "", certificatesv1.KubeletServingSignerName, nil,
		[]certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageServerAuth}, key)
	if err == nil {
		_, err = csr.WaitForCertificate(t.Context(), client, name, uid)
	}
	return err
}
