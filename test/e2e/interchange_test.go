//go:build linux && interchange

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"proa.dev/proa/internal/testenv"
)

// These tests swap one part of proa for stock's. `make test-interchange` builds stock's programs and runs them.

const (
	stockScript      = repository + "/test/stock/stock"
	containerdSocket = "/run/containerd/containerd.sock"
	containerdPort   = "127.0.0.1:10010"
)

// reference is a path among what test/stock has built.
func reference(t *testing.T, path ...string) string {
	if os.Getenv("REFERENCE_DIR") == "" {
		t.Fatal("REFERENCE_DIR is not set; run these tests with `make test-interchange`")
	}
	return filepath.Join(append([]string{os.Getenv("REFERENCE_DIR")}, path...)...)
}

func fileOf(t *testing.T, name, format string, args ...any) string {
	path := filepath.Join(t.TempDir(), name)
	must(0, os.WriteFile(path, fmt.Appendf(nil, format, args...), 0o600))
	return path
}

// daemon runs a program until the test ends.
func daemon(t *testing.T, command ...string) {
	log := must(os.Create(filepath.Join(t.TempDir(), filepath.Base(command[0])+".log")))
	ctx, cancel := context.WithCancel(context.Background())
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = log, log, patience
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	must(0, errors.Join(cmd.Start(), log.Close()))
	t.Cleanup(func() { cancel(); _ = cmd.Wait(); showLogs(t, log.Name()) })
}

// substitute covers a path, on the tests' own host, until the test ends.
func substitute(t *testing.T, path, with string) {
	must(0, syscall.Mount(with, path, "", syscall.MS_BIND, ""))
	t.Cleanup(func() { must(0, syscall.Unmount(path, syscall.MNT_DETACH)) })
}

// setUpForStock gives stock's programs, which insist on their folders, empty ones.
func setUpForStock(t *testing.T) {
	setUp(t)
	addNetwork(t)
	t.Setenv("PATH", reference(t, "bin")+":"+os.Getenv("PATH"))
	substitute(t, "/var/lib", t.TempDir())
	substitute(t, "/var/log", t.TempDir())
	must(0, os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0))
}

// cniDir holds a network of the CNI project's plugins, whose addresses start with 10.244.9.
func cniDir(t *testing.T) string {
	return filepath.Dir(fileOf(t, "10-test.conflist", `{"cniVersion": "1.0.0", "name": "test", "plugins": [
		{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.244.9.0/24", "routes": [{"dst": "0.0.0.0/0"}]}},
		{"type": "portmap", "capabilities": {"portMappings": true}}]}`))
}

// wantNoLeases fails unless the plugins have been told of every pod's end.
func wantNoLeases(t *testing.T) {
	eventually(t, func() error {
		if left := must(filepath.Glob("/var/lib/cni/networks/test/10.*")); len(left) > 0 {
			return fmt.Errorf("the plugin still holds %q", left)
		}
		return nil
	})
}

func startContainerd(t *testing.T) {
	pause := must(filepath.Glob(reference(t, "images", "pause_*.tar")))[0]
	daemon(t, "containerd", "--config", fileOf(t, "containerd.toml", `version = 3
imports = []
disabled_plugins = ['io.containerd.internal.v1.opt']
grpc.tcp_address = '%s'
[plugins.'io.containerd.grpc.v1.cri']
disable_tcp_service = false
[plugins.'io.containerd.cri.v1.images']
pinned_images.sandbox = 'registry.k8s.io/%s'
[plugins.'io.containerd.cri.v1.runtime']
restrict_oom_score_adj = true
cni.bin_dirs = ['%s']
cni.conf_dir = '%s'
`, containerdPort, strings.Replace(strings.TrimSuffix(filepath.Base(pause), ".tar"), "_", ":", 1), reference(t, "bin", "cni"), cniDir(t)))
	program{"ctr"}.await(t, "Server", "version")
	for _, archive := range []string{pause, helloImage, testenv.BusyboxImage(t, busybox)} {
		program{"ctr"}.run(t, "--namespace=k8s.io", "images", "import", "--local", archive)
	}
}

// exercise takes pods through their lives, on a cluster whose only node runs runtime and gives addresses from podNet.
func exercise(t *testing.T, k program, runtime, podNet string, hasDNS bool) {
	defer func() {
		if t.Failed() {
			t.Log(k.try("get", "nodes,pods,csr,events", "-o", "wide"))
		}
	}()
	k.await(t, " Ready ", "get", "nodes")
	wantText(t, k.run(t, "get", "nodes", "-o", "wide"), runtime+"://")
	k.run(t, "apply", "-f", helloYAML)
	k.run(t, "run", "client", "--image="+busybox, "--", "sh", "-c", "trap exit TERM; sleep 3600 & wait")
	k.run(t, "run", "quitter", "--image="+busybox, "--restart=Never", "--", "sh", "-c", "echo bye; exit 7")
	k.run(t, "rollout", "status", "deployment/hello")
	k.await(t, podNet, "get", "pod/client", "-o", "jsonpath={.status.podIP}")
	k.await(t, "Failed 7", "get", "pod/quitter", "-o", "jsonpath={.status.phase} {.status.containerStatuses[0].state.terminated.exitCode}")
	k.await(t, "bye", "logs", "quitter")
	service := "hello"
	if !hasDNS {
		service = k.run(t, "get", "service/hello", "-o", "jsonpath={.spec.clusterIP}")
	}
	k.await(t, "Hello from hello-", "exec", "client", "--", "timeout", "10", "wget", "-qO-", "http://"+service)
	k.run(t, "delete", "deployments,pods", "--all")
	k.await(t, "[]", "get", "pods", "-o", "jsonpath={.items}")
	if left := processes("/hello"); len(left) > 0 {
		t.Errorf("containers %v outlived their pods", left)
	}
}

// upWith runs `proa up` until the test ends, and then takes down all that it made.
func upWith(t *testing.T, flags ...string) (k program, dataDir string) {
	dataDir = t.TempDir()
	t.Cleanup(func() { program{proa}.run(t, "reset", "--yes", "--data-dir", dataDir) })
	daemon(t, append([]string{proa, "up", "--data-dir", dataDir}, flags...)...)
	return program{kubectl, "--kubeconfig", filepath.Join(dataDir, "admin.kubeconfig")}, dataDir
}

func importImages(t *testing.T, k program, dataDir string) {
	k.await(t, " Ready ", "get", "nodes")
	program{proa}.run(t, "image", "import", "--data-dir", dataDir, helloImage, testenv.BusyboxImage(t, busybox))
}

func TestInterchangeAgentOnContainerd(t *testing.T) {
	for name, socket := range map[string]string{"unix": "unix://" + containerdSocket, "tcp": "tcp://" + containerdPort} {
		t.Run(name, func(t *testing.T) {
			setUpForStock(t)
			startContainerd(t)
			k, _ := upWith(t, "--cri-socket", socket, "--disable=network")
			exercise(t, k, "containerd", "10.244.9.", true)
			wantNoLeases(t)
		})
	}
}

func TestInterchangeRuntimeWithCNIPlugins(t *testing.T) {
	setUpForStock(t)
	k, dataDir := upWith(t, "--disable=network", "--cni-conf-dir", cniDir(t), "--cni-bin-dir", reference(t, "bin", "cni"))
	importImages(t, k, dataDir)
	k.run(t, "run", "published", "--image=images.example/hello:1", "--port=8080",
		"--override-type=json", `--overrides=[{"op": "add", "path": "/spec/containers/0/ports/0/hostPort", "value": 8088}]`)
	program{repository + "/bin/hello"}.await(t, "from published", "http://192.0.2.2:8088")
	exercise(t, k, "proa", "10.244.9.", true)
	wantNoLeases(t)
}

func TestInterchangeStockKubelet(t *testing.T) {
	setUpForStock(t)
	// The kubelet insists on setting these, which belong to the whole machine, so it gets copies.
	for _, name := range []string{"vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops", "kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes"} {
		substitute(t, "/proc/sys/"+name, fileOf(t, "sysctl", "%s", must(os.ReadFile("/proc/sys/"+name))))
	}
	startContainerd(t)
	dataDir, credentials := t.TempDir(), t.TempDir()
	daemon(t, proa, "server", "--data-dir", dataDir)
	k := program{kubectl, "--kubeconfig", filepath.Join(dataDir, "admin.kubeconfig")}
	k.await(t, "ok", "get", "--raw=/readyz")
	program{proa}.run(t, "kubeconfig", "system:node:stock", "--group=system:nodes", "--data-dir", dataDir, "--output", credentials+"/kubelet")
	program{proa}.run(t, "kubeconfig", "system:kube-proxy", "--data-dir", dataDir, "--output", credentials+"/proxy")
	must(0, os.Mkdir("/var/lib/kubelet", 0o750))
	t.Cleanup(func() { must(0, unmountBelow("/var/lib/kubelet")) })
	daemon(t, "kubelet", "--kubeconfig", credentials+"/kubelet", "--hostname-override=stock", "--node-ip=192.0.2.2", "--config", fileOf(t, "kubelet.yaml", `
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: %s/pki/ca.crt}}
serverTLSBootstrap: true
containerRuntimeEndpoint: unix://%s
resolvConf: ""
volumePluginDir: /var/lib/kubelet/flex-volumes
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
maxOpenFiles: 1024
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: 0%%, nodefs.inodesFree: 0%%, imagefs.available: 0%%}
`, dataDir, containerdSocket))
	daemon(t, proa, "proxy", "--kubeconfig", credentials+"/proxy", "--hostname-override=stock")
	k.await(t, "system:node:stock", "get", "csr")
	k.run(t, "certificate", "approve", strings.Fields(k.run(t, "get", "csr", "-o", "name"))[0])
	exercise(t, k, "containerd", "10.244.9.", false)
}

func TestInterchangeStockServer(t *testing.T) {
	setUp(t)
	t.Setenv("STOCK_NAME", "proa-interchange")
	t.Setenv("STOCK_CONTROLLER_MANAGER_FLAGS", "--allocate-node-cidrs --cluster-cidr=10.244.0.0/16")
	t.Cleanup(func() { program{stockScript}.run(t, "down") })
	program{stockScript}.run(t, "up", "--nodes", "0")
	inside, k := program{stockScript, "exec"}, program{stockScript, "exec", "kubectl"}
	state, dataDir := reference(t, "clusters", "proa-interchange"), t.TempDir()
	kubeconfig := func(subject string) string {
		dir, config := t.TempDir(), must(clientcmd.LoadFromFile(state+"/admin.kubeconfig"))
		program{"openssl"}.run(t, "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", subject,
			"-CA", state+"/pki/ca.crt", "-CAkey", state+"/pki/ca.key", "-keyout", dir+"/key", "-out", dir+"/crt")
		config.AuthInfos["admin"] = &clientcmdapi.AuthInfo{ClientCertificate: dir + "/crt", ClientKey: dir + "/key"}
		must(0, clientcmd.WriteToFile(*config, dir+"/kubeconfig"))
		return dir + "/kubeconfig"
	}
	k.run(t, "create", "clusterrole", "proa-network", "--verb=list,watch", "--resource=nodes,namespaces,pods,services,endpointslices,networkpolicies")
	k.run(t, "create", "clusterrolebinding", "proa-network", "--clusterrole=proa-network", "--user=proa-network")
	t.Cleanup(func() { inside.run(t, proa, "reset", "--yes", "--data-dir", dataDir) })
	daemon(t, stockScript, "exec", proa, "node", "--data-dir", dataDir, "--root-dir", must(os.MkdirTemp("/run", "")), "--hostname-override=one",
		"--kubeconfig", kubeconfig("/O=system:nodes/CN=system:node:one"), "--network-kubeconfig", kubeconfig("/CN=proa-network"))
	importImages(t, k, dataDir)
	exercise(t, k, "proa", "10.244.0.", true)
}
