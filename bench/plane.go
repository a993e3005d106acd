//go:build linux

package main

import (
	"context"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/keyutil"

	"proa.dev/proa/internal/pki"
)

// A plane is a running control plane, on loopback.
type plane struct {
	*client
	superAdmin *client
	name       string
	dir        string
	flags      []string // more for the API server
	processes  []*exec.Cmd
	startUp    time.Duration
}

// room keeps a simulated node alive without heartbeats, and gives 1,000 of them pod ranges.
var room = []string{"--node-monitor-grace-period=1h", "--cluster-cidr=10.128.0.0/9", "--allocate-node-cidrs"}

func (o options) startProa(p *plane) {
	p.name = "proa"
	kubeconfig := filepath.Join(p.dir, "admin.kubeconfig")
	_ = os.Remove(kubeconfig) // an earlier start's has another address
	began := time.Now()
	args := []string{"server", "--data-dir=" + p.dir, "--listen=" + freeAddress()}
	if o.etcd {
		args = append(args, "--etcd-servers="+o.startEtcd(p))
	}
	p.spawn(o.proa, slices.Concat(args, room, p.flags)...)
	p.await(func() error { _, err := os.Stat(kubeconfig); return err })
	p.client = connect(kubeconfig)
	p.awaitReady(began)
}

// startStock starts the four programs as kubeadm would, with their clients' rate limits lifted. Making
// their keys is not timed.
func (o options) startStock(p *plane) {
	p.name = "stock"
	api := freeAddress()
	file := func(name string) string { return filepath.Join(p.dir, name) }
	writeStockKeys(file, "https://"+api)
	p.client = connect(file("admin"))
	_, port, _ := net.SplitHostPort(api)
	program := func(name string) string { return filepath.Join(o.stockBin, name) }

	began := time.Now()
	etcd := o.startEtcd(p)
	p.spawn(program("kube-apiserver"), append(p.flags, "--etcd-servers="+etcd, "--bind-address=127.0.0.1", "--secure-port="+port,
		"--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/16",
		"--tls-cert-file="+file("serving.crt"), "--tls-private-key-file="+file("serving.key"), "--client-ca-file="+file("ca.crt"),
		"--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction", "--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file="+file("tokens.key"), "--service-account-signing-key-file="+file("tokens.key"))...)
	p.await(func() error { return p.get("/readyz", asJSON) })
	common := []string{"--secure-port=0", "--leader-elect=false", "--kube-api-qps=100000", "--kube-api-burst=100000"}
	p.spawn(program("kube-controller-manager"), slices.Concat(common, room, []string{"--kubeconfig=" + file("kube-controller-manager"),
		"--use-service-account-credentials", "--root-ca-file=" + file("ca.crt"), "--flex-volume-plugin-dir=" + file("flex")})...)
	p.spawn(program("kube-scheduler"), append(common, "--kubeconfig="+file("kube-scheduler"))...)
	p.awaitReady(began)
}

// awaitReady waits until the server says so, and its controllers have made the default service account.
func (p *plane) awaitReady(began time.Time) {
	p.await(func() error { return p.get("/readyz", asJSON) })
	p.await(func() error {
		_, err := p.typed.CoreV1().ServiceAccounts("default").Get(context.Background(), "default", metav1.GetOptions{})
		return err
	})
	p.startUp = time.Since(began)
	p.superAdmin = p.asUser("super-admin", "system:masters")
}

// await gives up at once if one of the plane's programs has ended.
func (p *plane) await(attempt func() error) {
	await(func() error {
		for _, cmd := range p.processes {
			if must(must(procfs.NewProc(cmd.Process.Pid)).Stat()).State == "Z" {
				panic(cmd.Path + " has ended; see " + logOf(cmd.Path))
			}
		}
		return attempt()
	})
}

func (p *plane) asUser(name string, groups ...string) *client {
	return newClient(must(must(pki.Load(filepath.Join(p.dir, "pki"))).RESTConfig(p.config.Host, name, groups...)))
}

func writeStockKeys(file func(string) string, url string) {
	keys := must(pki.Open(file("pki")))
	serving := must(keys.CA.IssueServing("kube-apiserver", nil, []netip.Addr{netip.MustParseAddr("127.0.0.1")}))
	tokens := must(keyutil.MarshalPrivateKeyToPEM(keys.ServiceAccountKey))
	for name, content := range map[string][]byte{"ca.crt": keys.CA.PEM(), "serving.crt": serving.CertPEM, "serving.key": serving.KeyPEM, "tokens.key": tokens} {
		must(0, os.WriteFile(file(name), content, 0o600))
	}
	must(0, keys.WriteKubeconfig(file("admin"), url, "admin", "system:masters"))
	for _, component := range []string{"kube-controller-manager", "kube-scheduler"} {
		must(0, keys.WriteKubeconfig(file(component), url, "system:"+component))
	}
}

func (p *plane) spawn(program string, args ...string) {
	log := must(os.Create(logOf(program)))
	defer log.Close()
	cmd := exec.Command(program, args...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(0, cmd.Start())
	p.processes = append(p.processes, cmd)
}

func logOf(program string) string {
	return filepath.Join(os.TempDir(), "bench-"+filepath.Base(program)+".log")
}

func (p *plane) pids() (pids []int) {
	for _, cmd := range p.processes {
		pids = append(pids, cmd.Process.Pid)
	}
	return pids
}

func (p *plane) kill() {
	for _, cmd := range p.processes {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	p.processes = nil
}

// with runs work on a control plane that starts from an empty folder.
func with(start func(*plane), work func(*plane)) {
	p := &plane{dir: must(os.MkdirTemp("", "bench"))}
	defer func() {
		p.kill()
		_ = os.RemoveAll(p.dir)
	}()
	start(p)
	work(p)
}

func freeAddress() string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	return listener.Addr().String()
}

// startEtcd returns the URL of an etcd of one member.
func (o options) startEtcd(p *plane) string {
	address := freeAddress()
	p.spawn(filepath.Join(o.stockBin, "etcd"), "--data-dir="+filepath.Join(p.dir, "etcd-data"), "--listen-client-urls=http://"+address,
		"--advertise-client-urls=http://"+address, "--listen-peer-urls=http://"+freeAddress())
	p.await(func() error {
		conn, err := net.Dial("tcp", address)
		if err == nil {
			err = conn.Close()
		}
		return err
	})
	return "http://" + address
}
