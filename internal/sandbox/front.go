//go:build linux

package sandbox

import (
	"context"
	"io"
	"log/slog"
	"net"
	"strings"

	"proa.dev/proa/internal/join"
	"proa.dev/proa/internal/pki"
)

// Front passes connections to the sandbox's API address on to a server that is ready, until ctx ends. It is for the
// kubeconfig, which can name only one address. Nodes do not use it.
func (s *Sandbox) Front(ctx context.Context, log *slog.Logger) error {
	keys, err := pki.Load(s.PKIDir())
	if err != nil {
		return err
	}
	var addresses []string
	for _, h := range s.Servers() {
		addresses = append(addresses, h.address(apiPort))
	}
	list := s.path(s.control().Name, "servers")
	if err := pki.WriteFile(list, []byte(strings.Join(addresses, "\n"))); err != nil {
		return err
	}
	servers, err := join.NewServers("https://"+addresses[0], keys.CA.PEM(), list, log)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", s.apiAddress())
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	go servers.Monitor(ctx)
	for {
		client, err := listener.Accept()
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		go forward(ctx, client, servers)
	}
}

func forward(ctx context.Context, client net.Conn, servers *join.Servers) {
	defer client.Close()
	server, err := servers.Dial(ctx)
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	}()
	_, _ = io.Copy(client, server)
}
