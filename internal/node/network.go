//go:build linux

package node

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"proa.dev/proa/internal/node/dns"
	"proa.dev/proa/internal/node/network"
	"proa.dev/proa/internal/node/network/nft"
	"proa.dev/proa/internal/node/network/policy"
	"proa.dev/proa/internal/node/network/watch"
	"proa.dev/proa/internal/node/proxy"
)

// RunProxy runs the Service proxy alone, for a node that has another agent. It reads
// only Name, Network, PodRanges, Proxy and Log. [proxy.Init] is its privileged first step.
func RunProxy(ctx context.Context, c Config) error {
	c.Log, c.Disable = cmp.Or(c.Log, slog.Default()), []string{network.ServiceNetwork, network.ServiceDNS, network.ServicePolicy}
	g, ctx := errgroup.WithContext(ctx)
	if _, err := c.runServices(ctx, g); err != nil {
		return err
	}
	return g.Wait()
}

// An admitFunc returns once a pod that has been given ips may start.
type admitFunc = func(ctx context.Context, pod *corev1.Pod, ips []string) error

// startNetwork starts in g the network services that are not disabled. admit is nil without network-policy.
func (c *Config) startNetwork(ctx context.Context, g *errgroup.Group) (admit admitFunc, err error) {
	for _, name := range c.Disable {
		if !slices.Contains(network.Services(), name) {
			return nil, fmt.Errorf("cannot disable %q: a node has %s", name, strings.Join(network.Services(), ", "))
		}
	}
	for _, name := range c.Disable {
		if err := network.Withdraw(name); err != nil {
			c.Log.Warn("cannot clear up after a disabled service", "error", err)
		}
	}
	return c.runServices(ctx, g)
}

func (c *Config) runServices(ctx context.Context, g *errgroup.Group) (admit admitFunc, err error) {
	enabled := func(name string) bool { return !slices.Contains(c.Disable, name) }
	if !slices.ContainsFunc(network.Services(), enabled) {
		return nil, nil
	}
	api := rest.CopyConfig(c.Network)
	api.Wrap(watch.Redial(c.Log))
	client, err := newClient(api)
	if err != nil {
		return nil, err
	}
	rules, err := nft.Open(c.Log)
	if err != nil {
		return nil, err
	}
	services, ctx := errgroup.WithContext(ctx)
	cluster, dnsAddress := watch.New(ctx, client), netip.Addr{}
	if enabled(network.ServiceNetwork) {
		config := network.Config{NodeName: c.Name, NodeIP: c.IP, PodRanges: c.PodRanges, Options: c.PodNetwork, Log: c.Log}
		services.Go(func() error { network.Run(ctx, config, cluster, rules); return nil })
	}
	if enabled(network.ServiceProxy) {
		config := proxy.Config{NodeName: c.Name, PodRanges: c.PodRanges, Options: c.Proxy, Log: c.Log}
		services.Go(func() error { return proxy.Run(ctx, config, cluster, rules) })
	}
	if enabled(network.ServiceDNS) {
		dnsAddress = c.ClusterDNS
		config := dns.Config{
			Address: c.ClusterDNS, Domain: c.ClusterDomain, ResolvConf: cmp.Or(c.Options.ResolvConf, "/etc/resolv.conf"),
			StateFile: filepath.Join(c.Dir, "dns.json"), NodeName: c.Name, NodeIP: c.IP, PodRanges: c.PodRanges, Log: c.Log,
		}
		services.Go(func() error { return dns.Run(ctx, config, cluster, rules) })
	}
	if enabled(network.ServicePolicy) {
		enforcer := policy.New(policy.Config{NodeName: c.Name, DNS: dnsAddress, Log: c.Log}, cluster, rules)
		services.Go(func() error { enforcer.Run(ctx); return nil })
		admit = enforcer.Admit
	}
	g.Go(func() error {
		defer rules.Close()
		return services.Wait()
	})
	return admit, nil
}
