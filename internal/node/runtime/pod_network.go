//go:build linux

package runtime

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"proa.dev/proa/internal/node/network"
	"proa.dev/proa/internal/node/runtime/cni"
)

// networkCondition says whether connect can succeed.
func (s *service) networkCondition() *cri.RuntimeCondition {
	latest, err := readConfig(s.config.RunDir)
	if err == nil && latest.CNI != nil {
		_, err = latest.CNI.Network()
	} else if len(s.podRanges()) == 0 {
		return &cri.RuntimeCondition{Type: cri.NetworkReady, Reason: "NoPodRange", Message: "the node has no pod range yet"}
	}
	if err != nil {
		return &cri.RuntimeCondition{Type: cri.NetworkReady, Reason: "NetworkPluginNotReady", Message: err.Error()}
	}
	return &cri.RuntimeCondition{Type: cri.NetworkReady, Status: true}
}

func (s *service) podRanges() []netip.Prefix {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ranges
}

// connect plugs the pod into the node's network, and returns its addresses.
func (s *service) connect(p *pod) (*cri.PodSandboxNetworkStatus, error) {
	addresses := &cri.PodSandboxNetworkStatus{}
	if p.hostNetwork() {
		return addresses, nil
	}
	ips, err := s.attach(p)
	for i, ip := range ips {
		if i == 0 {
			addresses.Ip = ip.String()
		} else {
			addresses.AdditionalIps = append(addresses.AdditionalIps, &cri.PodIP{Ip: ip.String()})
		}
	}
	return addresses, err
}

func (s *service) attach(p *pod) ([]netip.Addr, error) {
	ports, err := hostPorts(p.config.PortMappings)
	if err != nil {
		return nil, err
	}
	latest, err := readConfig(s.config.RunDir)
	if err != nil {
		return nil, err
	} else if latest.CNI == nil {
		return s.network.Attach(p.id, p.mounts.Path(netNS), ports)
	}
	if err := p.flushAll(); err != nil { // a plugin's addresses outlast a power cut, so the pod that frees them must
		return nil, err
	}
	return latest.CNI.Attach(s.runner, p.dir, cni.Pod{ID: p.id, Namespace: p.mounts.Path(netNS), Config: p.config, Ranges: s.podRanges()})
}

// disconnect asks both networks, since the node may have changed from one to the other under the pod.
func (s *service) disconnect(p *pod) error {
	return errors.Join(s.network.Detach(p.id), cni.Detach(s.runner, p.dir, p.mounts.Pinned(netNS)))
}

func hostPorts(mappings []*cri.PortMapping) (ports []network.HostPort, err error) {
	for _, m := range mappings {
		if m.HostPort == 0 {
			continue // a port that the pod only declares
		}
		if !isPort(m.HostPort) || !isPort(m.ContainerPort) {
			return nil, invalid("port mapping %d:%d: ports go from 1 to 65535", m.HostPort, m.ContainerPort)
		}
		port := network.HostPort{Protocol: m.Protocol.String(), HostPort: uint16(m.HostPort), ContainerPort: uint16(m.ContainerPort)}
		if m.HostIp != "" {
			if port.HostIP, err = netip.ParseAddr(m.HostIp); err != nil {
				return nil, invalid("hostIP: %v", err)
			}
		}
		ports = append(ports, port)
	}
	return ports, nil
}

func isPort(n int32) bool { return n > 0 && n <= math.MaxUint16 }

func (p *pod) hostname() string {
	node, _ := os.Hostname() // a new UTS namespace starts with the node's name
	return cmp.Or(p.config.Hostname, node)
}

const sharedMemory = "shm"

// writeFiles makes what sharedMounts lists.
func (p *pod) writeFiles() error {
	files := map[string]string{
		"hostname":    p.hostname() + "\n",
		"hosts":       "127.0.0.1\tlocalhost\n::1\tlocalhost\n", // an agent usually mounts its own
		"resolv.conf": resolvConf(p.config.DnsConfig),
	}
	for name, likeNode := range map[string]bool{"hosts": p.hostNetwork(), "resolv.conf": p.config.DnsConfig == nil} {
		if !likeNode {
			continue
		}
		content, err := os.ReadFile(filepath.Join("/etc", name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		files[name] = string(content)
	}
	for name, content := range files {
		path := filepath.Join(p.dir, name)
		if err := errors.Join(os.WriteFile(path, []byte(content), 0o644), os.Chown(path, p.root().uid, p.root().gid)); err != nil {
			return err
		}
	}
	if p.hostIPC() {
		return nil
	}
	return errors.Join(p.mounts.SharedMemory(sharedMemory), os.Chown(p.mounts.Path(sharedMemory), p.root().uid, p.root().gid))
}

// sharedMounts is what each of the pod's containers has, unless it mounts something else there.
func (p *pod) sharedMounts(readOnlyRoot bool) []*cri.Mount {
	shared := []*cri.Mount{{ContainerPath: "/dev/shm", HostPath: p.mounts.Path(sharedMemory)}}
	if p.hostIPC() {
		shared[0].HostPath = "/dev/shm"
	}
	for _, name := range []string{"hostname", "hosts", "resolv.conf"} {
		shared = append(shared, &cri.Mount{ContainerPath: "/etc/" + name, HostPath: filepath.Join(p.dir, name), Readonly: readOnlyRoot})
	}
	return shared
}

func resolvConf(dns *cri.DNSConfig) string {
	var text strings.Builder
	if len(dns.GetSearches()) > 0 {
		fmt.Fprintln(&text, "search", strings.Join(dns.Searches, " "))
	}
	for _, server := range dns.GetServers() {
		fmt.Fprintln(&text, "nameserver", server)
	}
	if len(dns.GetOptions()) > 0 {
		fmt.Fprintln(&text, "options", strings.Join(dns.Options, " "))
	}
	return text.String()
}
