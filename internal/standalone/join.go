//go:build linux

package standalone

import (
	"context"
	"path/filepath"
	"sync"

	"golang.org/x/sync/errgroup"

	"proa.dev/proa/internal/join"
	"proa.dev/proa/internal/node"
)

// Join runs a node of the cluster at url until ctx ends. It needs the token only the first time.
func Join(ctx context.Context, machine node.Config, dataDir, url, token string) error {
	if err := complete(&machine, dataDir); err != nil {
		return err
	}
	return unlessStopped(ctx, withFolders(machine, func() error {
		member, err := join.Join(ctx, join.Config{
			Server: url, Token: token, Dir: filepath.Join(machine.Dir, "pki"), Name: machine.Name, IP: machine.IP, Log: machine.Log,
		})
		if err != nil {
			return err
		}
		machine.Agent, machine.Network, machine.ServingCert, machine.ClientCA = member.Agent, member.Network, member.ServingCert, member.CA
		machine.ClusterDNS, machine.PodRanges = member.ClusterDNS, member.PodRanges
		machine.Log.Info("this machine is a node of the cluster", "name", machine.Name, "server", url)

		var renewal sync.WaitGroup
		defer renewal.Wait()
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		machine.Tunnels = member.Tunnels(ctx)
		renewal.Go(func() { member.Renew(ctx) })
		return runAmong(ctx, member.Servers, machine)
	}))
}

// runAmong runs a node whose clients fail over between servers.
func runAmong(ctx context.Context, servers *join.Servers, machine node.Config) error {
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() error { return servers.Run(ctx, machine.Network) })
	both.Go(func() error { return node.Run(ctx, machine) })
	return both.Wait()
}
