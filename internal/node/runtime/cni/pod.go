//go:build linux

package cni

import (
	"fmt"
	"math"
	"net/netip"
	"strings"

	"github.com/containernetworking/cni/libcni"
	"github.com/vishvananda/netlink"
	"k8s.io/apimachinery/pkg/api/resource"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"proa.dev/proa/internal/node/runtime/mounts"
)

// A Pod is what plugins are told.
type Pod struct {
	ID        string
	Namespace string // the path of its network namespace
	Config    *cri.PodSandboxConfig
	Ranges    []netip.Prefix // its node's
}

type object = map[string]any

// arguments follows the CNI project's conventions. A plugin gets only the capabilities that its configuration asks for.
func (p Pod) arguments() (*libcni.RuntimeConf, error) {
	meta, dns := p.Config.Metadata, p.Config.GetDnsConfig()
	if names := meta.Namespace + meta.Name + meta.Uid; strings.ContainsAny(names, ";=") {
		return nil, fmt.Errorf("pod %s/%s: CNI can't pass on a name that holds ; or =", meta.Namespace, meta.Name)
	}
	capabilities := object{
		"dns":                               object{"servers": dns.GetServers(), "searches": dns.GetSearches(), "options": dns.GetOptions()},
		"cgroupPath":                        p.Config.GetLinux().GetCgroupParent(),
		"io.kubernetes.cri.pod-annotations": p.Config.Annotations,
	}
	var ports []object
	for _, m := range p.Config.PortMappings {
		if m.HostPort != 0 {
			ports = append(ports, object{"hostPort": m.HostPort, "containerPort": m.ContainerPort, "protocol": strings.ToLower(m.Protocol.String()), "hostIP": m.HostIp})
		}
	}
	var ranges [][]object
	for _, r := range p.Ranges {
		ranges = append(ranges, []object{{"subnet": r.String()}})
	}
	capabilities["portMappings"], capabilities["ipRanges"] = ports, ranges
	limits, err := bandwidth(p.Config.Annotations)
	if len(limits) > 0 {
		capabilities["bandwidth"] = limits
	}
	return &libcni.RuntimeConf{ContainerID: p.ID, NetNS: p.Namespace, IfName: device, CapabilityArgs: capabilities, Args: [][2]string{
		{"IgnoreUnknown", "1"}, {"K8S_POD_NAMESPACE", meta.Namespace}, {"K8S_POD_NAME", meta.Name},
		{"K8S_POD_UID", meta.Uid}, {"K8S_POD_INFRA_CONTAINER_ID", p.ID},
	}}, err
}

func bandwidth(annotations map[string]string) (object, error) {
	limits := object{}
	for _, direction := range []string{"ingress", "egress"} {
		key := "kubernetes.io/" + direction + "-bandwidth"
		text, ok := annotations[key]
		if !ok {
			continue
		}
		rate, err := resource.ParseQuantity(text)
		if err != nil || rate.CmpInt64(1e3) < 0 || rate.CmpInt64(1e15) > 0 {
			return nil, fmt.Errorf("annotation %s is %q; want bits a second, from 1k to 1P", key, text)
		}
		limits[direction+"Rate"], limits[direction+"Burst"] = rate.Value(), uint32(math.MaxUint32)
	}
	return limits, nil
}

// raiseLoopback spares a run of the loopback plugin, which configurations leave to the runtime.
func raiseLoopback(namespace string) error {
	return mounts.InNamespaces([]string{namespace}, func() error {
		return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}})
	})
}
