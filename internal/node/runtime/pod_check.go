//go:build linux

package runtime

import (
	"path"
	"slices"
	"strings"
	"unicode"

	"k8s.io/component-helpers/node/util/sysctl"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// checkPod refuses a sandbox that could not be made as asked, or that would reach outside itself.
func checkPod(config *cri.PodSandboxConfig) error {
	if config.GetMetadata() == nil {
		return invalid("the sandbox has no metadata")
	}
	if parent := config.GetLinux().GetCgroupParent(); parent != "" && (!path.IsAbs(parent) || path.Clean(parent) != parent) {
		return invalid("cgroup_parent %q is not a clean absolute path; use the cgroupfs driver", parent)
	}
	if dir := config.LogDirectory; dir != "" && !path.IsAbs(dir) {
		return invalid("log_directory %q is not an absolute path", dir)
	}
	dns := config.GetDnsConfig()
	for _, word := range slices.Concat([]string{config.Hostname}, dns.GetServers(), dns.GetSearches(), dns.GetOptions()) {
		if strings.ContainsFunc(word, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }) {
			return invalid("host name or DNS setting %q holds white space", word) // which would start another setting
		}
	}
	options := namespaceOptions(config)
	for name := range config.GetLinux().GetSysctls() {
		if err := checkSysctl(name, options); err != nil {
			return err
		}
	}
	return checkUsers(options)
}

// checkSysctl admits only what belongs to a namespace of the pod's own.
func checkSysctl(name string, options *cri.NamespaceOption) error {
	switch ns, _, _ := sysctl.GetNamespace(name); {
	case path.Clean(sysctlPath(name)) != sysctlPath(name):
		return invalid("sysctl %q is not a valid name", name)
	case ns == sysctl.IPCNamespace && options.GetIpc() == cri.NamespaceMode_NODE:
		return invalid("sysctl %s would change the node, because the pod has hostIPC", name)
	case (ns == sysctl.NetNamespace || ns == sysctl.UTSNamespace) && options.GetNetwork() == cri.NamespaceMode_NODE:
		return invalid("sysctl %s would change the node, because the pod has hostNetwork", name)
	case ns != sysctl.IPCNamespace && ns != sysctl.NetNamespace && ns != sysctl.UTSNamespace:
		return invalid("sysctl %s belongs to no network, IPC or UTS namespace, so it would change the node", name)
	}
	return nil
}

func checkUsers(options *cri.NamespaceOption) error {
	users := options.GetUsernsOptions()
	switch {
	case users == nil || users.Mode == cri.NamespaceMode_NODE && len(users.Uids)+len(users.Gids) == 0:
		return nil
	case users.Mode != cri.NamespaceMode_POD:
		return invalid("userns_options: want mode POD with mappings, or NODE without")
	case rootOf(users.Uids) == 0 || rootOf(users.Gids) == 0:
		return invalid("userns_options: the mappings must map ID 0 to a user and a group other than the node's root")
	case slices.Contains([]cri.NamespaceMode{options.Network, options.Ipc, options.Pid}, cri.NamespaceMode_NODE):
		return invalid("hostUsers: false can't be combined with hostNetwork, hostIPC or hostPID")
	}
	return nil
}
