//go:build linux

package sandbox

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// command is the proa command that a host runs, or another program by its full path.
func (s *Sandbox) command(h *Host) []string {
	switch {
	case slices.Contains(s.Servers(), h):
		return slices.Concat([]string{
			"server", "--data-dir=" + s.path(h.Name), "--listen=" + h.address(apiPort), "--advertise-address=" + h.IP.String(),
		}, s.etcdFlags(), s.ServerArgs)
	case slices.Contains(s.EtcdMembers(), h):
		return s.etcdCommand(h)
	case h == s.control():
		return []string{"cluster", "front", "--sandbox-dir=" + filepath.Dir(s.Dir), s.Name}
	}
	return append([]string{
		"cluster", "node", "--data-dir=" + s.path(h.Name), "--node-ip=" + h.IP.String(),
		"--server=" + s.Servers()[0].url(apiPort), "--pki-dir=" + s.PKIDir(), "--prefer-imported-images=" + strconv.FormatBool(s.PreferImported),
	}, s.NodeArgs...)
}

// checkArgs refuses the flags on which a sandbox's folders, names and routes depend. The hosts check the rest.
func checkArgs(option string, args []string) error {
	fixed := []string{
		"data-dir", "listen", "advertise-address", "cluster-cidr", "service-cluster-ip-range",
		"node-ip", "server", "pki-dir", "hostname-override",
		"token", "etcd-servers", "etcd-cafile", "etcd-certfile", "etcd-keyfile",
	}
	for _, arg := range args {
		name, isFlag := strings.CutPrefix(arg, "--")
		name, _, _ = strings.Cut(name, "=")
		switch {
		case !isFlag || name == "":
			return fmt.Errorf("%s is %q; give one flag, as in %s=--log-level=debug", option, arg, option)
		case slices.Contains(fixed, name):
			return fmt.Errorf("%s names --%s, which the sandbox chooses; leave it out", option, name)
		case name == "config" || name == "write-config-to" || name == "help":
			return fmt.Errorf("%s names --%s, which is not a setting; give each setting a %s of its own", option, name, option)
		}
	}
	return nil
}
