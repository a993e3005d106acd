package etcd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

const (
	// attemptTimeout is how long a member may be silent before the next is tried. It covers one election.
	attemptTimeout = 2 * time.Second
	// patience is how long a caller waits for any member.
	patience   = 10 * time.Second
	retryPause = 100 * time.Millisecond
)

// members talks to one member of etcd at a time, and moves on when that fails. etcd's own client spreads calls over all
// members, so one that is cut off would stall every third call, and every write queued behind it.
type members struct {
	config Config
	log    *slog.Logger

	mu      sync.Mutex
	next    int
	current *link // nil between two
	failing bool  // the last call failed, and the log has said so
}

// A link is a connection to one member. Closing it ends the calls and the watch on it.
type link struct {
	*grpc.ClientConn
	pb.KVClient
	server string
}

func newMembers(config Config, log *slog.Logger) *members {
	return &members{config: config, log: log, next: rand.IntN(len(config.Servers))}
}

func (m *members) link() (*link, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.current != nil {
		return m.current, nil
	}
	server := m.config.Servers[m.next%len(m.config.Servers)]
	m.next++
	address, credentials, err := m.config.endpoint(server)
	if err != nil {
		return nil, status.Error(codes.Unavailable, err.Error()) // the files may be half replaced
	}
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(credentials), grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		grpc.WithStaticStreamWindowSize(4<<20), grpc.WithStaticConnWindowSize(8<<20))
	if err != nil {
		return nil, err
	}
	m.current = &link{conn, pb.NewKVClient(conn), server}
	return m.current, nil
}

// report moves on from a link if err says that its member is of no use.
func (m *members) report(l *link, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.current != l:
	case isOutage(err):
		if !m.failing {
			m.log.Warn("a member of etcd failed, so the others are tried", "member", l.server, "error", err)
		}
		m.current, m.failing = nil, true
		_ = l.Close()
	case m.failing:
		m.log.Info("etcd answers again", "member", l.server)
		m.failing = false
	}
}

func (m *members) close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.current != nil {
		_ = m.current.Close()
		m.current = nil
	}
}

// isOutage tells a call that got no answer from one that was refused.
func isOutage(err error) bool {
	switch status.Code(err) {
	case codes.Unavailable, codes.DeadlineExceeded, codes.Canceled, codes.Internal, codes.Unknown:
		return true
	}
	return false
}

// is compares etcd's errors, which arrive as text.
func is(err, known error) bool { return err != nil && errors.Is(rpctypes.Error(err), known) }

// needingLeader has a member that is cut off from its peers refuse a call, or end a watch, rather than say nothing.
func needingLeader(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, rpctypes.MetadataRequireLeaderKey, rpctypes.MetadataHasLeader)
}

// once makes one call. After an outage, it may or may not take effect, now or later.
func once[T any](ctx context.Context, m *members, timeout time.Duration, call func(context.Context, *link) (T, error)) (answer T, err error) {
	l, err := m.link()
	if err != nil {
		return answer, err
	}
	attempt, cancel := context.WithTimeout(needingLeader(ctx), timeout)
	defer cancel()
	if answer, err = call(attempt, l); ctx.Err() == nil {
		m.report(l, err)
	}
	return answer, err
}

// insist repeats a call that does no harm twice, until etcd answers or patience ends. Each attempt gets longer, in
// case etcd is only slow.
func insist[T any](ctx context.Context, m *members, timeout time.Duration, call func(context.Context, *link) (T, error)) (T, error) {
	for start := time.Now(); ; {
		answer, err := once(ctx, m, timeout+time.Since(start)/2, call)
		switch {
		case !isOutage(err):
			return answer, err
		case time.Since(start) > patience || !pause(ctx):
			return answer, fmt.Errorf("no member of etcd answers: %w", err)
		}
	}
}

// pause waits before a retry, and reports whether one is still wanted.
func pause(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(retryPause):
		return true
	}
}

func (m *members) get(ctx context.Context, timeout time.Duration, request *pb.RangeRequest) (*pb.RangeResponse, error) {
	return insist(ctx, m, timeout, func(ctx context.Context, l *link) (*pb.RangeResponse, error) { return l.Range(ctx, request) })
}

func (m *members) transact(ctx context.Context, request *pb.TxnRequest) (*pb.TxnResponse, error) {
	return insist(ctx, m, attemptTimeout, func(ctx context.Context, l *link) (*pb.TxnResponse, error) { return l.Txn(ctx, request) })
}
