// Package translate turns a pod into the terms of the Container Runtime Interface. It does no I/O of its own.
package translate

import (
	"cmp"
	"fmt"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/node/util/sysctl"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/kubectl/pkg/util/qos"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/node/agent/lifecycle"
)

// Labels by which crictl, log collectors and a restarted agent tell whose sandbox or container they see.
const (
	LabelPodName       = "io.kubernetes.pod.name"
	LabelPodNamespace  = "io.kubernetes.pod.namespace"
	LabelPodUID        = "io.kubernetes.pod.uid"
	LabelContainerName = "io.kubernetes.container.name"
)

// Node is what translation needs to know about the node.
type Node struct {
	IPs           []string
	Allocatable   corev1.ResourceList
	MemoryBytes   int64
	ClusterDNS    []string
	ClusterDomain string
	Resolver      *cri.DNSConfig // the machine's own
	SeccompDir    string         // holds the profiles of type Localhost
	SystemdCgroup bool           // the runtime names cgroups as systemd slices
}

// Pod is a pod on a node.
type Pod struct {
	*corev1.Pod
	Node Node
	IPs  []string
	// FirstHostID is where the pod's user IDs start on the host, if it has a user namespace.
	FirstHostID uint32
}

// Sandbox returns the configuration of the pod's sandbox.
func (p Pod) Sandbox(attempt uint32, logDir string) (*cri.PodSandboxConfig, error) {
	config := &cri.PodSandboxConfig{
		Metadata:     &cri.PodSandboxMetadata{Name: p.Name, Namespace: p.Namespace, Uid: string(p.UID), Attempt: attempt},
		LogDirectory: logDir,
		DnsConfig:    p.dns(),
		PortMappings: p.portMappings(),
		Labels:       p.labels(p.Labels),
		Annotations:  maps.Clone(p.Annotations),
		Linux: &cri.LinuxPodSandboxConfig{
			CgroupParent:    p.Cgroup(),
			SecurityContext: p.sandboxSecurity(),
			Sysctls:         map[string]string{},
			Resources:       p.PodResources(),
		},
	}
	for _, s := range p.security().Sysctls {
		config.Linux.Sysctls[sysctl.NormalizeName(s.Name)] = s.Value
	}
	if p.Spec.HostNetwork {
		return config, nil // it shares the node's name too
	}
	host, fqdn := p.hostname()
	if ptr.Deref(p.Spec.SetHostnameAsFQDN, false) {
		host = cmp.Or(fqdn, host)
	}
	if len(host) > 64 {
		return nil, fmt.Errorf("FQDN %s is too long (64 characters is the max, %d characters requested)", host, len(host))
	}
	config.Hostname = host
	return config, nil
}

// labels adds the pod's identity to extra, which can't override it.
func (p Pod) labels(extra map[string]string) map[string]string {
	labels := make(map[string]string, len(extra)+3)
	maps.Copy(labels, extra)
	labels[LabelPodName], labels[LabelPodNamespace], labels[LabelPodUID] = p.Name, p.Namespace, string(p.UID)
	return labels
}

// hostname returns the pod's short name and, if it has a subdomain, its full one.
func (p Pod) hostname() (host, fqdn string) {
	if p.Spec.HostnameOverride != nil {
		return *p.Spec.HostnameOverride, ""
	}
	host = cmp.Or(p.Spec.Hostname, p.Name)
	if len(host) > 63 {
		host = strings.TrimRight(host[:63], "-.")
	}
	if p.Spec.Subdomain != "" {
		fqdn = fmt.Sprintf("%s.%s.%s.svc.%s", host, p.Spec.Subdomain, p.Namespace, p.Node.ClusterDomain)
	}
	return host, fqdn
}

// Cgroup names the cgroup around all of the pod's containers.
func (p Pod) Cgroup() string { return p.Node.Cgroup(p.UID, qos.GetPodQOS(p.Pod)) }

// Cgroup names the cgroup of a pod of that class.
func (n Node) Cgroup(uid types.UID, class corev1.PodQOSClass) string {
	path := []string{"kubepods"}
	if class != corev1.PodQOSGuaranteed {
		path = append(path, strings.ToLower(string(class)))
	}
	if n.SystemdCgroup { // where a dash means a level
		return strings.Join(path, "-") + "-pod" + strings.ReplaceAll(string(uid), "-", "_") + ".slice"
	}
	return "/" + strings.Join(path, "/") + "/pod" + string(uid)
}

func (p Pod) portMappings() []*cri.PortMapping {
	var mappings []*cri.PortMapping
	for c, role := range lifecycle.Containers(p.Pod) {
		for _, port := range c.Ports {
			if port.HostPort != 0 && role != lifecycle.Init {
				mappings = append(mappings, &cri.PortMapping{
					Protocol:      cri.Protocol(cri.Protocol_value[string(port.Protocol)]),
					ContainerPort: port.ContainerPort, HostPort: port.HostPort, HostIp: port.HostIP,
				})
			}
		}
	}
	return mappings
}
