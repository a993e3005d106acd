//go:build linux

package machine

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"proa.dev/proa/internal/node"
	"proa.dev/proa/internal/node/runtime"
	"proa.dev/proa/internal/node/runtime/cgroup"
	"proa.dev/proa/internal/node/runtime/mounts"
)

type check struct {
	name string
	run  func() error
	// advisory marks a finding that may do no harm: one machine needs no tunnel, and a firewall may have exceptions.
	advisory bool
}

// Doctor tries what a node needs, and writes a line for each. It fails if a node could not run here.
func Doctor(w io.Writer, dataDir string, podRanges []netip.Prefix) error {
	if os.Geteuid() != 0 {
		return errors.New("a node needs root, and so do these checks; run this again with sudo")
	}
	var failed []string
	for _, c := range []check{
		{name: "crun or runc", run: runtime.Check},
		{name: "cgroups", run: func() error { _, err := cgroup.Detect(); return err }},
		{name: "data folder", run: func() error { return checkOverlay(dataDir) }},
		{name: "address", run: func() error { _, err := node.FindIP(); return err }},
		{name: "nftables", run: func() error { _, err := chains(); return err }},
		{name: "veth", run: tryLink(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "a"}, PeerName: "b", PeerTxQLen: -1})},
		{name: "bridge", run: tryLink(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "a"}})},
		{name: "vxlan", run: tryLink(&netlink.Vxlan{LinkAttrs: netlink.LinkAttrs{Name: "a"}, VxlanId: 1}), advisory: true},
		{name: "forwarding", run: func() error { return checkForwarding(podRanges) }, advisory: true},
	} {
		switch err := c.run(); {
		case err == nil:
			_, _ = fmt.Fprintf(w, "ok    %s\n", c.name)
		case c.advisory:
			_, _ = fmt.Fprintf(w, "warn  %s: %v\n", c.name, err)
		default:
			_, _ = fmt.Fprintf(w, "FAIL  %s: %v\n", c.name, err)
			failed = append(failed, c.name)
		}
	}
	if len(failed) > 0 {
		return fmt.Errorf("this machine can't be a node yet; fix the above: %s", strings.Join(failed, ", "))
	}
	return nil
}

// checkOverlay stacks layers on the file system where the data folder is, or would be.
func checkOverlay(dataDir string) error {
	for dataDir = realPath(dataDir); unix.Access(dataDir, unix.F_OK) != nil; {
		dataDir = filepath.Dir(dataDir)
	}
	dir, err := os.MkdirTemp(dataDir, ".proa-doctor-")
	if err != nil {
		return fmt.Errorf("%w; pick a folder that can be written to with --data-dir", err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	trial, stack := mounts.Dir(dir), mounts.Overlay{LayersDir: dir, Upper: filepath.Join(dir, "upper"), Work: filepath.Join(dir, "work")}
	if err := errors.Join(os.Mkdir(stack.Upper, 0o700), os.Mkdir(stack.Work, 0o700)); err != nil {
		return err
	}
	if err := trial.Overlay("root", stack); err != nil {
		return err
	}
	return trial.Unmount("root")
}

// tryLink makes a link in a network namespace that ends with the check.
func tryLink(link netlink.Link) func() error {
	return func() error {
		return mounts.OnThread(func() error {
			if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
				return fmt.Errorf("make a network namespace: %w; in a container, run it privileged", err)
			}
			if err := netlink.LinkAdd(link); err != nil {
				return fmt.Errorf("make such a link: %w; run `modprobe %s`", err, link.Type())
			}
			return nil
		})
	}
}

func chains() (all []*nftables.Chain, err error) {
	if all, err = new(nftables.Conn).ListChains(); err != nil {
		return nil, fmt.Errorf("%w; run `modprobe nf_tables`", err)
	}
	return all, nil
}

// checkForwarding finds a policy such as Docker's and ufw's. A drop in any table is final, so proa can't overrule it.
func checkForwarding(podRanges []netip.Prefix) error {
	all, err := chains()
	if err != nil {
		return err
	}
	if tables, _ := os.ReadFile("/proc/net/ip_tables_names"); strings.Contains(string(tables), "filter") {
		// Only the legacy program reads the legacy tables.
		if rules, _ := exec.Command("iptables-legacy", "-S", "FORWARD").Output(); strings.Contains(string(rules), "-P FORWARD DROP") {
			all = append(all, &nftables.Chain{
				Name: "FORWARD", Table: &nftables.Table{Name: "filter", Family: nftables.TableFamilyIPv4},
				Hooknum: nftables.ChainHookForward, Policy: new(nftables.ChainPolicyDrop),
			})
		}
	}
	var drops, fixes []string
	for _, chain := range all {
		if chain.Hooknum == nil || *chain.Hooknum != *nftables.ChainHookForward || chain.Policy == nil || *chain.Policy != nftables.ChainPolicyDrop {
			continue
		}
		if commands := letThrough(chain, podRanges); len(commands) > 0 {
			drops, fixes = append(drops, fmt.Sprintf("chain %s of table %s", chain.Name, chain.Table.Name)), append(fixes, commands...)
		}
	}
	if len(drops) == 0 {
		return nil
	}
	return fmt.Errorf("%s drops forwarded packets by default; unless it already lets the pods' through, run `%s`",
		strings.Join(drops, " and "), strings.Join(fixes, "; "))
}

// letThrough returns the commands that make chain accept the pods' packets.
func letThrough(chain *nftables.Chain, podRanges []netip.Prefix) (commands []string) {
	for _, pods := range podRanges {
		family, ip, program := nftables.TableFamilyIPv4, "ip", "iptables"
		if pods.Addr().Is6() {
			family, ip, program = nftables.TableFamilyIPv6, "ip6", "ip6tables"
		}
		table := map[nftables.TableFamily]string{family: ip, nftables.TableFamilyINet: "inet"}[chain.Table.Family]
		for _, end := range []string{"s", "d"} {
			if table == ip && chain.Table.Name == "filter" && chain.Name == "FORWARD" {
				commands = append(commands, fmt.Sprintf("%s -I FORWARD -%s %s -j ACCEPT", program, end, pods))
			} else if table != "" {
				commands = append(commands, fmt.Sprintf("nft insert rule %s %s %s %s %saddr %s accept", table, chain.Table.Name, chain.Name, ip, end, pods))
			}
		}
	}
	return commands
}
