package translate

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// What the C library reads of resolv.conf.
const (
	maxNameservers = 3
	maxSearches    = 32
)

// dns applies the pod's DNS policy, and then its own DNS settings on top.
func (p Pod) dns() *cri.DNSConfig {
	host := p.Node.Resolver
	servers, searches, options := host.GetServers(), host.GetSearches(), host.GetOptions()
	switch policy := p.Spec.DNSPolicy; {
	case policy == corev1.DNSNone:
		servers, searches, options = nil, nil, nil
	case policy == corev1.DNSDefault, len(p.Node.ClusterDNS) == 0:
	case policy == corev1.DNSClusterFirstWithHostNet, !p.Spec.HostNetwork:
		domain := p.Node.ClusterDomain
		servers, options = p.Node.ClusterDNS, []string{"ndots:5"}
		searches = slices.Concat([]string{p.Namespace + ".svc." + domain, "svc." + domain, domain}, searches)
	}
	if own := p.Spec.DNSConfig; own != nil {
		servers, searches = slices.Concat(servers, own.Nameservers), slices.Concat(searches, own.Searches)
		for _, option := range own.Options {
			options = withOption(options, option)
		}
	}
	return &cri.DNSConfig{Servers: firstDistinct(servers, maxNameservers), Searches: firstDistinct(searches, maxSearches), Options: options}
}

func withOption(options []string, option corev1.PodDNSConfigOption) []string {
	options = slices.DeleteFunc(slices.Clone(options), func(o string) bool {
		name, _, _ := strings.Cut(o, ":")
		return name == option.Name
	})
	text := option.Name
	if option.Value != nil && *option.Value != "" {
		text += ":" + *option.Value
	}
	// The API allows any text here, and a line break would start a directive of its own.
	return append(options, strings.Join(strings.Fields(text), " "))
}

func firstDistinct(values []string, limit int) []string {
	var kept []string
	for _, v := range values {
		if len(kept) < limit && !slices.Contains(kept, v) {
			kept = append(kept, v)
		}
	}
	return kept
}

// ParseResolver reads the text of a resolv.conf.
func ParseResolver(text string) *cri.DNSConfig {
	config := &cri.DNSConfig{}
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		if len(words) < 2 {
			continue
		}
		switch words[0] {
		case "nameserver":
			config.Servers = append(config.Servers, words[1])
		case "search", "domain":
			config.Searches = slices.DeleteFunc(words[1:], func(s string) bool { return s == "." })
		case "options":
			config.Options = append(config.Options, words[1:]...)
		}
	}
	return config
}

// Hosts returns the pod's /etc/hosts. A pod in the node's network gets the node's entries, nodeHosts.
func (p Pod) Hosts(nodeHosts []byte) []byte {
	// Tools, and the conformance suite, recognise the file by its first line.
	text := []byte("# Kubernetes-managed hosts file.\n" +
		"127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n" +
		"fe00::0\tip6-localnet\nfe00::0\tip6-mcastprefix\nfe00::1\tip6-allnodes\nfe00::2\tip6-allrouters\n")
	if p.Spec.HostNetwork {
		text = append([]byte("# Kubernetes-managed hosts file (host network).\n"), nodeHosts...)
	} else {
		host, fqdn := p.hostname()
		for _, ip := range p.IPs {
			text = fmt.Appendf(text, "%s\t%s\n", ip, strings.TrimSpace(fqdn+"\t"+host))
		}
	}
	if len(p.Spec.HostAliases) > 0 {
		text = append(text, "\n# Entries added by HostAliases.\n"...)
	}
	for _, alias := range p.Spec.HostAliases {
		text = fmt.Appendf(text, "%s\t%s\n", alias.IP, strings.Join(alias.Hostnames, "\t"))
	}
	return text
}
