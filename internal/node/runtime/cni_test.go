//go:build linux

package runtime

import (
	"os"
	"path/filepath"
	"testing"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"proa.dev/proa/internal/node/runtime/cni"
)

// recorder is a CNI plugin that notes each call, and refuses while there is a file "broken". test/interchange runs
// the CNI project's own plugins.
const recorder = `#!/bin/sh
cd "${0%/*}"
echo "$CNI_COMMAND $CNI_IFNAME $CNI_ARGS $(cat)" >"$CNI_COMMAND"
if [ -e broken ]; then echo '{"code": 11, "msg": "my daemon is away"}'; exit 1; fi
echo '{"cniVersion": "1.0.0", "interfaces": [{"name": "br0"}, {"name": "eth0"}],
  "ips": [{"interface": 0, "address": "10.9.0.1/24"}, {"interface": 1, "address": "10.9.0.7/24"}]}'
`

func TestCNI(t *testing.T) {
	n, dir := startNode(t), t.TempDir()
	n.config.CNI = &cni.Config{ConfDir: dir, BinDirs: []string{dir}}
	n.connect(t)
	write := func(name, text string) { check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o755)) }
	network := func() *cri.RuntimeCondition {
		return must(n.Status(t.Context(), &cri.StatusRequest{}))(t).Status.Conditions[1]
	}

	contains(t, "with no configuration", network().Message, "install a CNI plugin")
	write("10-net.conf", `{"cniVersion": "1.0.0", "name": "net", "type": "recorder", "capabilities": {"portMappings": true, "ipRanges": true, "bandwidth": true}}`)
	contains(t, "with no plugin", network().Message, "--cni-bin-dir")
	write("recorder", recorder)
	equal(t, "with both", network().Status, true)

	p := n.runPod(t, func(c *cri.PodSandboxConfig) {
		c.PortMappings, c.Annotations = []*cri.PortMapping{{HostPort: 8080, ContainerPort: 80}}, map[string]string{"kubernetes.io/egress-bandwidth": "1M"}
	})
	equal(t, "address", p.status(t).Network.Ip, "10.9.0.7")
	contains(t, "loopback", p.run(t, "ip address show lo"), "127.0.0.1")
	for _, want := range []string{"ADD eth0", "K8S_POD_NAME=web", `"hostPort":8080`, `"subnet":"10.244.0.0/24"`, `"egressRate":1000000`} {
		contains(t, "the call", read(dir+"/ADD"), want)
	}

	write("broken", "")
	_, err := n.RunPodSandbox(t.Context(), &cri.RunPodSandboxRequest{Config: n.podConfig()})
	contains(t, "a refused pod", err, "my daemon is away")
	_, err = n.StopPodSandbox(t.Context(), &cri.StopPodSandboxRequest{PodSandboxId: p.id})
	contains(t, "a refused stop", err, "my daemon is away")

	// The plugins that attached a pod detach it, whatever has happened since.
	for _, name := range []string{"broken", "DEL", "10-net.conf"} {
		check(t, os.Remove(filepath.Join(dir, name)))
	}
	must(n.StopPodSandbox(t.Context(), &cri.StopPodSandboxRequest{PodSandboxId: p.id}))(t)
	contains(t, "the last call", read(dir+"/DEL"), `"hostPort":8080`)
}
