package podspec

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/registry/check"
)

func validateNetwork(c check.Check, spec *corev1.PodSpec) {
	c.IfSet("hostname", spec.Hostname, Label)
	c.IfSet("subdomain", spec.Subdomain, Label)
	if name := spec.HostnameOverride; name != nil {
		c.Is("hostnameOverride", *name, Subdomain)
		c.MaxLength("hostnameOverride", *name, 64)
		c.Forbid("hostnameOverride", ptr.Deref(spec.SetHostnameAsFQDN, false), "may not be specified when setHostnameAsFQDN is true")
		c.Forbid("hostnameOverride", spec.HostNetwork, "may not be specified when hostNetwork is true")
	}
	check.Each(c, "hostAliases", spec.HostAliases, func(c check.Check, alias *corev1.HostAlias) {
		c.IP("ip", alias.IP)
		check.All(c, "hostnames", alias.Hostnames, Subdomain)
	})

	check.OneOf(c, "dnsPolicy", spec.DNSPolicy, corev1.DNSClusterFirstWithHostNet, corev1.DNSClusterFirst, corev1.DNSDefault, corev1.DNSNone)
	if spec.DNSPolicy == corev1.DNSNone && c.Require("dnsConfig", spec.DNSConfig != nil) {
		c.Require("dnsConfig.nameservers", len(spec.DNSConfig.Nameservers) > 0)
	}
	check.Optional(c, "dnsConfig", spec.DNSConfig, validateDNSConfig)
}

// validateDNSConfig keeps to what resolv.conf can hold.
func validateDNSConfig(c check.Check, config *corev1.PodDNSConfig) {
	c.MaxItems("nameservers", len(config.Nameservers), 3)
	check.Each(c, "nameservers", config.Nameservers, func(c check.Check, address *string) { c.IP("", *address) })
	c.MaxItems("searches", len(config.Searches), 32)
	c.MaxLength("searches", strings.Join(config.Searches, " "), 2048)
	check.Each(c, "searches", config.Searches, func(c check.Check, domain *string) {
		if *domain != "." {
			c.Is("", strings.TrimSuffix(*domain, "."), validation.IsDNS1123SubdomainWithUnderscore)
		}
	})
	check.Each(c, "options", config.Options, func(c check.Check, option *corev1.PodDNSConfigOption) {
		c.Require("", option.Name != "")
	})
}

func validatePorts(c check.Check, ports []corev1.ContainerPort) {
	names := map[string]bool{}
	check.Each(c, "ports", ports, func(c check.Check, port *corev1.ContainerPort) {
		if port.Name != "" && c.Is("name", port.Name, validation.IsValidPortName) {
			Once(c, "name", names, port.Name)
		}
		if c.Require("containerPort", port.ContainerPort != 0) {
			Port(c, "containerPort", port.ContainerPort)
		}
		if port.HostPort != 0 {
			Port(c, "hostPort", port.HostPort)
		}
		Protocol(c, "protocol", port.Protocol)
	})
}

// validateHostPorts wants no two of the ports that containers open on the node, at one time, to be the same.
func validateHostPorts(c check.Check, name string, containers []corev1.Container, together bool) {
	taken := map[string]bool{}
	for i := range containers {
		if !together {
			clear(taken)
		}
		for j, port := range containers[i].Ports {
			if port.HostPort != 0 {
				at := c.Field(name).Index(i).Field("ports").Index(j)
				Once(at, "hostPort", taken, fmt.Sprintf("%s/%s/%d", port.HostIP, port.Protocol, port.HostPort))
			}
		}
	}
}

// validateHostNetworkPorts refuses to map a port of a pod that has no network of its own to map it into.
func validateHostNetworkPorts(c check.Check, container *corev1.Container) {
	check.Each(c, "ports", container.Ports, func(c check.Check, port *corev1.ContainerPort) {
		if port.HostPort != 0 && port.HostPort != port.ContainerPort {
			c.Invalid("hostPort", port.HostPort, "must match `containerPort` when `hostNetwork` is true")
		}
	})
}
