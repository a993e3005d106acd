package tunnel

import (
	"context"
	"crypto/tls"
	"log/slog"
	"math"
	"net"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Servers returns each server as host:port, and a channel that closes when they change.
type Servers func() (servers []string, changed <-chan struct{})

// A listener accepts what any server sends through its tunnel.
type listener struct {
	config *tls.Config
	log    *slog.Logger
	conns  chan net.Conn
	done   <-chan struct{}
	stop   func()
}

// Listen keeps a tunnel to each server until ctx ends or the listener is closed. config shows the node's certificate.
func Listen(ctx context.Context, servers Servers, config *tls.Config, log *slog.Logger) net.Listener {
	ctx, stop := context.WithCancel(ctx)
	l := &listener{config: config, log: log, conns: make(chan net.Conn), done: ctx.Done(), stop: stop}
	go l.follow(ctx, servers)
	return l
}

func (l *listener) follow(ctx context.Context, servers Servers) {
	kept := map[string]context.CancelFunc{}
	for ctx.Err() == nil {
		wanted, changed := servers()
		for server, stop := range kept {
			if !slices.Contains(wanted, server) {
				stop()
				delete(kept, server)
			}
		}
		for _, server := range wanted {
			if kept[server] == nil {
				ctx, stop := context.WithCancel(ctx)
				kept[server] = stop
				go l.keep(ctx, server)
			}
		}
		select {
		case <-ctx.Done():
		case <-changed:
		}
	}
}

// keep opens a server's tunnel again whenever it ends.
func (l *listener) keep(ctx context.Context, server string) {
	fresh := wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: math.MaxInt, Cap: 5 * time.Second}
	for backoff := fresh; ctx.Err() == nil; {
		began := time.Now()
		err := l.relay(ctx, server)
		l.log.Debug("the tunnel to a server is down", "server", server, "error", err)
		if time.Since(began) > time.Minute {
			backoff = fresh
		}
		select {
		case <-ctx.Done():
		case <-time.After(backoff.Step()):
		}
	}
}

func (l *listener) relay(ctx context.Context, server string) error {
	session, err := open(ctx, server, l.config)
	if err != nil {
		return err
	}
	defer session.Close()
	for {
		conn, err := session.AcceptStreamWithContext(ctx)
		if err != nil {
			return err
		}
		select {
		case l.conns <- stream{conn}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.done:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error   { l.stop(); return nil }
func (l *listener) Addr() net.Addr { return &net.UnixAddr{Name: Path, Net: "tunnel"} }
