package core

import (
	"cmp"
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
	"proa.dev/proa/internal/store"
)

func nodePortKey(port int32) store.Key {
	return store.Key{Resource: "nodeports", Name: strconv.Itoa(int(port))}
}

// nodePortsOf returns the set of node ports that a spec names.
func nodePortsOf(spec *corev1.ServiceSpec) map[int32]bool {
	ports := map[int32]bool{spec.HealthCheckNodePort: true}
	for _, port := range spec.Ports {
		ports[port.NodePort] = true
	}
	delete(ports, 0)
	return ports
}

// wantsNodePorts reports whether each of a Service's ports gets a node port without asking.
func wantsNodePorts(spec *corev1.ServiceSpec) bool {
	return hasNodePorts(spec) && (!isBalanced(spec) || ptr.Deref(spec.AllocateLoadBalancerNodePorts, true))
}

// A portAllocation is the choice of node ports for one write.
type portAllocation struct {
	within utilnet.PortRange
	write  *registry.Write
	held   map[int32]bool // by the Service before this write
	named  map[int32]bool // by the Service after it
}

// allocateNodePorts checks the node ports that a client chose, and picks the rest. c stands for the spec.
func (a allocator) allocateNodePorts(c check.Check, w *registry.Write, spec *corev1.ServiceSpec, old *corev1.Service) (err error) {
	if !hasNodePorts(spec) {
		return nil
	}
	p := portAllocation{within: a.nodePorts, write: w, named: nodePortsOf(spec)}
	if old != nil && hasNodePorts(&old.Spec) {
		p.held = nodePortsOf(&old.Spec)
	}
	// A port that is served over several protocols, as DNS is, has one node port for them all.
	shared, owner := map[int32]int32{}, map[int32]int32{}
	for i, port := range spec.Ports {
		if port.NodePort == 0 {
			continue
		}
		first, repeated := owner[port.NodePort]
		p.check(c.Field("ports").Index(i), "nodePort", port.NodePort, repeated && first != port.Port && old == nil)
		shared[port.Port], owner[port.NodePort] = cmp.Or(shared[port.Port], port.NodePort), port.Port
	}
	for i, port := range spec.Ports {
		if port.NodePort == 0 && wantsNodePorts(spec) {
			if shared[port.Port] == 0 {
				if shared[port.Port], err = p.pick(); err != nil {
					return err
				}
			}
			spec.Ports[i].NodePort = shared[port.Port]
		}
	}
	if chosen := spec.HealthCheckNodePort; hasHealthCheck(spec) && chosen != 0 {
		_, repeated := owner[chosen]
		p.check(c, "healthCheckNodePort", chosen, repeated)
	} else if hasHealthCheck(spec) {
		spec.HealthCheckNodePort, err = p.pick()
	}
	return err
}

// check refuses a port that a client chose and cannot have. As with addresses, a dry run is not held
// to what the cluster has free.
func (p portAllocation) check(c check.Check, name string, port int32, repeated bool) {
	exempt := p.held[port] || p.write.DryRun
	switch {
	case !exempt && !p.within.Contains(int(port)):
		c.Invalid(name, port, "provided port is not in the valid range. The range of valid ports is %s", p.within)
	case repeated || !exempt && p.write.View.Get(nodePortKey(port)) != nil:
		c.Invalid(name, port, "provided port is already allocated")
	}
}

func (p portAllocation) pick() (port int32, err error) {
	size := uint64(p.within.Size)
	_, found := pick(size, min(max(16, size/32), 128), func(offset uint64) bool {
		port = int32(p.within.Base) + int32(offset)
		return !p.named[port] && p.write.View.Get(nodePortKey(port)) == nil
	})
	if !found {
		return 0, fmt.Errorf("failed to allocate a nodePort: range is full; widen %s with --service-node-port-range", p.within)
	}
	p.named[port] = true
	return port, nil
}
