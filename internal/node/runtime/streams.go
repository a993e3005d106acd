//go:build linux

package runtime

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"sync"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/cri-streaming/pkg/streaming"
)

// Exec, Attach and PortForward answer with a URL, to which the agent then proxies its client.

func (s *service) Exec(_ context.Context, req *cri.ExecRequest) (*cri.ExecResponse, error) {
	_, err := s.running(req.ContainerId)
	return offer(s, err, req, streaming.Server.GetExec)
}

func (s *service) Attach(_ context.Context, req *cri.AttachRequest) (*cri.AttachResponse, error) {
	_, err := s.running(req.ContainerId)
	return offer(s, err, req, streaming.Server.GetAttach)
}

func (s *service) PortForward(_ context.Context, req *cri.PortForwardRequest) (*cri.PortForwardResponse, error) {
	p, err := s.pod(req.PodSandboxId)
	if err == nil && !p.ready() {
		err = notReady(p)
	}
	return offer(s, err, req, streaming.Server.GetPortForward)
}

func offer[Request, Response any](s *service, err error, req Request, get func(streaming.Server, Request) (*Response, error)) (*Response, error) {
	if err != nil {
		return nil, err
	}
	server, err := s.streams()
	if err != nil {
		return nil, err
	}
	return get(server, req)
}

// lazyStreams starts the streaming server on first use, and tries again if that fails.
func (s *service) lazyStreams() func() (streaming.Server, error) {
	var mu sync.Mutex
	var server streaming.Server
	return func() (_ streaming.Server, err error) {
		mu.Lock()
		defer mu.Unlock()
		if server == nil {
			server, err = s.serveStreams()
		}
		return server, err
	}
}

// serveStreams listens on loopback, where other users and hostNetwork pods can connect too. What keeps them out is
// that a URL comes only from the CRI socket, works once, and has a secret prefix far too long to guess.
func (s *service) serveStreams() (streaming.Server, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("start the streaming server: %w", err)
	}
	config := streaming.DefaultConfig
	config.BaseURL = &url.URL{Scheme: "http", Host: listener.Addr().String(), Path: "/" + rand.Text() + "/"}
	streams, err := streaming.NewServer(config, streamer{s})
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	server := &http.Server{
		Handler: streams, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Second,
		ConnContext: func(_ context.Context, conn net.Conn) context.Context { return conn.(*watchedConn).ctx },
	}
	go func() { s.warn("serve streams", "", server.Serve(watchedListener{listener})) }()
	return streams, nil
}

// A watchedConn cancels its requests when the client goes. net/http stops watching a connection once it is upgraded.
type watchedConn struct {
	net.Conn
	ctx    context.Context
	cancel context.CancelFunc
}

func (c *watchedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) { // a deadline is how net/http lets go of it
		c.cancel()
	}
	return n, err
}

func (c *watchedConn) Close() error {
	c.cancel()
	return c.Conn.Close()
}

type watchedListener struct{ net.Listener }

func (l watchedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	return &watchedConn{conn, ctx, cancel}, nil
}
