//go:build linux

package node

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"proa.dev/proa/internal/node/runtime"
)

// criEndpoint returns the unix socket at which the agent finds its runtime until ctx ends. The CRI client dials no
// other kind on Linux, so a runtime on TCP gets one that relays to it.
func (c *Config) criEndpoint(ctx context.Context) (string, error) {
	scheme, address, hasScheme := strings.Cut(c.CRISocket, "://")
	switch {
	case c.CRISocket == "":
		return "unix://" + c.Runtime.Socket(), nil
	case !hasScheme:
		return "unix://" + c.CRISocket, nil
	case scheme == "unix":
		return c.CRISocket, nil
	}
	if _, _, err := net.SplitHostPort(address); err != nil || scheme != "tcp" {
		return "", fmt.Errorf("--cri-socket %q is none of a path, unix://PATH and tcp://HOST:PORT", c.CRISocket)
	}
	probe, err := new(net.Dialer).DialContext(ctx, "tcp", address) // through the relay, a refusal would lose its reason
	if err != nil {
		return "", fmt.Errorf("reach the container runtime: %w; check that it runs, and --cri-socket", err)
	}
	probe.Close()
	if err := os.MkdirAll(c.Runtime.RunDir, 0o711); err != nil {
		return "", err
	}
	listener, err := runtime.Listen(c.Runtime.RelaySocket())
	if err != nil {
		return "", fmt.Errorf("relay to the container runtime: %w", err)
	}
	context.AfterFunc(ctx, func() { listener.Close() })
	go func() {
		for ctx.Err() == nil {
			if agent, err := listener.Accept(); err == nil {
				go relay(ctx, agent, address)
			} else {
				time.Sleep(100 * time.Millisecond) // out of descriptors, or at its end
			}
		}
	}()
	return "unix://" + listener.Addr().String(), nil
}

// relay copies both ways until either end closes.
func relay(ctx context.Context, agent net.Conn, address string) {
	defer agent.Close()
	remote, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return // the agent reports it, and tries again
	}
	go func() {
		defer remote.Close()
		_, _ = io.Copy(remote, agent)
	}()
	_, _ = io.Copy(agent, remote)
}
