package translate

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubectl/pkg/util/fieldpath"
	"k8s.io/kubectl/pkg/util/resource"

	"proa.dev/proa/internal/node/agent/lifecycle"
)

// Field returns a field of the pod, as the downward API shows it.
func (p Pod) Field(path string) (string, error) {
	switch path {
	case "spec.nodeName":
		return p.Spec.NodeName, nil
	case "spec.serviceAccountName":
		return p.Spec.ServiceAccountName, nil
	case "status.hostIP":
		return cmp.Or(p.Node.IPs...), nil
	case "status.hostIPs":
		return strings.Join(p.Node.IPs, ","), nil
	case "status.podIP":
		return cmp.Or(p.IPs...), nil
	case "status.podIPs":
		return strings.Join(p.IPs, ","), nil
	}
	return fieldpath.ExtractFieldPathAsString(p.Pod, path)
}

// Resource returns a request or limit of the container that ref names, or else of container.
// A container without a limit may use all that the pod, or else the node, has.
func (p Pod) Resource(ref *corev1.ResourceFieldSelector, container string) (string, error) {
	c := lifecycle.Find(p.Pod, cmp.Or(ref.ContainerName, container))
	if c == nil {
		return "", fmt.Errorf("resourceFieldRef names container %q, which the pod doesn't have", ref.ContainerName)
	}
	limits := corev1.ResourceList{}
	maps.Copy(limits, p.Node.Allocatable)
	for name, limit := range p.limits(c) {
		if !limit.IsZero() {
			limits[name] = limit
		}
	}
	return resource.ExtractContainerResourceValue(ref, &corev1.Container{
		Resources: corev1.ResourceRequirements{Requests: c.Resources.Requests, Limits: limits},
	})
}

// link adds the variables that locate a Service, in Kubernetes's form and in that of Docker's links.
func (e *Env) link(service *corev1.Service) {
	ip := service.Spec.ClusterIP
	if ip == "" || ip == corev1.ClusterIPNone || len(service.Spec.Ports) == 0 {
		return
	}
	upper := func(s string) string { return strings.ToUpper(strings.ReplaceAll(s, "-", "_")) }
	name := upper(service.Name)
	e.set(name+"_SERVICE_HOST", ip)
	for i, port := range service.Spec.Ports {
		number, protocol := strconv.Itoa(int(port.Port)), strings.ToLower(string(cmp.Or(port.Protocol, corev1.ProtocolTCP)))
		url := protocol + "://" + net.JoinHostPort(ip, number)
		if i == 0 {
			e.set(name+"_SERVICE_PORT", number)
			e.set(name+"_PORT", url)
		}
		if port.Name != "" {
			e.set(name+"_SERVICE_PORT_"+upper(port.Name), number)
		}
		prefix := name + "_PORT_" + number + "_" + upper(protocol)
		e.set(prefix, url)
		e.set(prefix+"_PROTO", protocol)
		e.set(prefix+"_PORT", number)
		e.set(prefix+"_ADDR", ip)
	}
}
