//go:build linux

package network

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"proa.dev/proa/internal/node/network/nft"
	"proa.dev/proa/internal/node/network/watch"
	"proa.dev/proa/internal/node/wake"
)

// Config describes the node whose pods are to be connected to the rest.
type Config struct {
	NodeName  string
	NodeIP    netip.Addr
	PodRanges []netip.Prefix // the whole cluster's
	Options
	Log *slog.Logger
}

// Options are the pod network's tunables. The zero value selects every default.
type Options struct {
	AlwaysTunnel     bool
	NoMasquerade     bool
	MasqueradeExempt []netip.Prefix
}

// AddFlags registers the options.
func (o *Options) AddFlags(fs *pflag.FlagSet) {
	fs.BoolVar(&o.AlwaysTunnel, "always-tunnel", o.AlwaysTunnel, "use VXLAN even between nodes on one subnet, for networks that drop pod addresses; set it on every node")
	fs.BoolVar(&o.NoMasquerade, "no-masquerade", o.NoMasquerade, "let pods keep their own address outside the cluster")
	fs.Var((*RangesFlag)(&o.MasqueradeExempt), "masquerade-exempt", "ranges outside the cluster towards which pods keep their own address")
}

// RangesFlag is a flag that takes address ranges, separated by commas or by repeating it.
type RangesFlag []netip.Prefix

// Set adds to the ranges.
func (f *RangesFlag) Set(list string) error {
	for cidr := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' || r == ' ' }) {
		r, err := netip.ParsePrefix(cidr)
		if err != nil {
			return errors.New("want ranges such as 10.0.0.0/8,fd00::/8")
		}
		*f = append(*f, r.Masked())
	}
	return nil
}

// Type names the flag's value in help.
func (f *RangesFlag) Type() string { return "cidrs" }

func (f *RangesFlag) String() string {
	var cidrs []string
	for _, r := range *f {
		cidrs = append(cidrs, r.String())
	}
	return strings.Join(cidrs, ",")
}

// Run connects this node's pods to other nodes' and to the world, until ctx
// ends. What it has set up keeps working afterwards.
func Run(ctx context.Context, c Config, cluster *watch.Cluster, rules *nft.Conn) {
	loop, nodes, table := wake.New(), cluster.Nodes(), rules.Table(ServiceNetwork, nil)
	loaded := nodes.OnChange(func(before, after *corev1.Node) {
		if before == nil || after == nil || !slices.Equal(before.Spec.PodCIDRs, after.Spec.PodCIDRs) ||
			!slices.Equal(before.Status.Addresses, after.Status.Addresses) {
			loop.Send()
		}
	})
	if !cache.WaitFor(ctx, "", loaded) {
		return
	}
	go OnRouteLoss(ctx, loop.Send)
	loop.Run(ctx, c.Log, func() error {
		links, err := subnets()
		if err != nil {
			return err
		}
		return apply(c, planFor(c, nodes.List(), links), table)
	})
}

func apply(c Config, p plan, table *nft.Table) error {
	for _, f := range nft.Families() {
		table.Put(f, "all", rulesFor(c, p, f))
	}
	if err := table.Commit(); err != nil { // the guards go up before any packet is let through
		return err
	}
	var errs []error
	for _, r := range p.own {
		errs = append(errs, EnableForwarding(nft.FamilyOf(r.Addr())))
	}
	tunnel, err := setTunnel(c.NodeIP, p)
	return errors.Join(append(errs, err, setRoutes(podRoutes, routesFor(p, tunnel)))...)
}
