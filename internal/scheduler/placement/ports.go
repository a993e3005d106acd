package placement

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

type hostPort struct {
	address  string
	protocol corev1.Protocol
	number   int32
}

const everyAddress = "0.0.0.0"

// hostPortsOf returns the ports of the containers that last as long as the pod.
func hostPortsOf(obj *corev1.Pod) (ports []hostPort) {
	add := func(c *corev1.Container) {
		for _, p := range c.Ports {
			if p.HostPort > 0 {
				ports = append(ports, hostPort{cmp.Or(p.HostIP, everyAddress), cmp.Or(p.Protocol, corev1.ProtocolTCP), p.HostPort})
			}
		}
	}
	for i := range obj.Spec.InitContainers {
		if c := &obj.Spec.InitContainers[i]; isSidecar(c) {
			add(c)
		}
	}
	for i := range obj.Spec.Containers {
		add(&obj.Spec.Containers[i])
	}
	return ports
}

func isSidecar(initContainer *corev1.Container) bool {
	return ptr.Deref(initContainer.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways
}

func (p hostPort) clashes(q hostPort) bool {
	return p.number == q.number && p.protocol == q.protocol &&
		(p.address == q.address || p.address == everyAddress || q.address == everyAddress)
}

func portsTaken(a *attempt, n *node) string {
	for _, port := range a.ports {
		if slices.ContainsFunc(n.ports, port.clashes) {
			return "node(s) didn't have free ports for the requested pod ports"
		}
	}
	return ""
}
