// Package tunnel lets a server reach a node that it can't dial, as behind NAT.
//
// The node opens one connection to each server and upgrades it. The server then opens streams on it, and the node serves
// each as it would a connection to its port: with TLS and both sides' certificates. So a tunnel grants nothing.
package tunnel

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/hashicorp/yamux"
)

// Path is where a server calls [Accept].
const Path = "/proa/tunnel"

const (
	protocol = "proa-tunnel.v1"
	patience = 30 * time.Second
)

func multiplexing() *yamux.Config {
	config := yamux.DefaultConfig()
	config.KeepAliveInterval = 20 * time.Second // within the time after which NAT forgets a connection
	config.ConnectionWriteTimeout = patience
	config.MaxStreamWindowSize = 1 << 20
	config.LogOutput = io.Discard
	return config
}

// A Tunnel is the server's end.
type Tunnel struct{ session *yamux.Session }

// Accept takes over the connection of a node's request. The tunnel outlasts the handler.
func Accept(w http.ResponseWriter, r *http.Request) (*Tunnel, error) {
	if r.ProtoMajor != 1 || r.Header.Get("Upgrade") != protocol {
		return nil, errors.New("a tunnel is an HTTP/1.1 upgrade to " + protocol)
	}
	conn, buffer, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return nil, err
	}
	_, _ = buffer.WriteString("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: " + protocol + "\r\n\r\n")
	if err := errors.Join(buffer.Flush(), conn.SetDeadline(time.Time{})); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	session, err := yamux.Client(conn, multiplexing()) // the node says nothing until it has that answer
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	go func() {
		_, _ = session.Accept() // a node opens no stream, so this waits for the end
		_ = session.Close()
	}()
	return &Tunnel{session}, nil
}

// Dial opens a connection to the node's port, whatever the address.
func (t *Tunnel) Dial(context.Context, string, string) (net.Conn, error) {
	conn, err := t.session.Open()
	if err != nil {
		return nil, err
	}
	return stream{conn}, nil
}

// Done closes when the tunnel has.
func (t *Tunnel) Done() <-chan struct{} { return t.session.CloseChan() }

// Close ends the tunnel and its connections.
func (t *Tunnel) Close() { _ = t.session.Close() }

// open returns the node's end of a new tunnel to the server at host:port.
func open(ctx context.Context, server string, config *tls.Config) (*yamux.Session, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+server+Path, nil)
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {protocol}}
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: patience}).DialContext,
		TLSClientConfig: config, TLSHandshakeTimeout: patience, ResponseHeaderTimeout: patience,
	}
	defer transport.CloseIdleConnections()
	answer, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	conn, upgraded := answer.Body.(io.ReadWriteCloser)
	if !upgraded {
		return nil, errors.Join(fmt.Errorf("the server answered %s", answer.Status), answer.Body.Close())
	}
	return yamux.Server(conn, multiplexing())
}
