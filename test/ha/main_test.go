//go:build linux && ha

// Package ha tests proa on a real etcd, on a host of its own. `make test-ha` builds both programs and runs it.
package ha

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"proa.dev/proa/internal/server/servertest"
	"proa.dev/proa/internal/store/etcd"
	"proa.dev/proa/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Isolate(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func wantError(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("got %v, want an error with %q", err, word)
		}
	}
}

func freeAddress() string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	return listener.Addr().String()
}

// A member is an etcd of one, on loopback.
type member struct {
	pb.KVClient
	pb.MaintenanceClient
	address string
}

func startEtcd(t *testing.T, flags ...string) *member {
	t.Helper()
	address, peer := freeAddress(), "http://"+freeAddress()
	clients := "--listen-client-urls=http://" + address
	if len(flags) > 0 && strings.HasPrefix(flags[0], "--listen-client-urls=") {
		flags[0] += ",http://" + address // the later flag counts
	}
	log := must(os.Create(filepath.Join(t.TempDir(), "log")))
	cmd := exec.Command("etcd", append([]string{
		"--data-dir=" + t.TempDir(), "--log-level=error", clients, "--advertise-client-urls=http://" + address,
		"--listen-peer-urls=" + peer, "--initial-advertise-peer-urls=" + peer, "--initial-cluster=default=" + peer,
	}, flags...)...)
	cmd.Stderr = log
	if err := cmd.Start(); err != nil {
		t.Fatalf("%v; run these tests with `make test-ha`", err)
	}
	t.Cleanup(func() {
		_, _, _ = cmd.Process.Kill(), cmd.Wait(), log.Close()
		if t.Failed() {
			t.Logf("etcd said:\n%s", must(os.ReadFile(log.Name())))
		}
	})
	conn := must(grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials())))
	t.Cleanup(func() { _ = conn.Close() })
	m := &member{pb.NewKVClient(conn), pb.NewMaintenanceClient(conn), address}
	servertest.Eventually(t, func() error {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		conn.ResetConnectBackoff()
		_, err := m.Range(ctx, &pb.RangeRequest{Key: []byte("any")})
		return err
	})
	return m
}

func at(address string) etcd.Config {
	config := etcd.Defaults()
	config.Servers = []string{"http://" + address}
	return config
}

func (m *member) config() etcd.Config { return at(m.address) }

func (m *member) set(t *testing.T, key, value string) (revision int64) {
	return must(m.Put(t.Context(), &pb.PutRequest{Key: []byte(key), Value: []byte(value)})).Header.Revision
}

// compact drops all history, as another user of the same etcd might.
func (m *member) compact(t *testing.T) {
	now := must(m.Range(t.Context(), &pb.RangeRequest{Key: []byte("any")})).Header.Revision
	must(m.Compact(t.Context(), &pb.CompactionRequest{Revision: now, Physical: true}))
}

func names(prefix string, n int) (all []string) {
	for i := range n {
		all = append(all, fmt.Sprintf("%s-%03d", prefix, i))
	}
	return all
}
