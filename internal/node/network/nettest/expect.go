//go:build linux

package nettest

import (
	"context"
	"log/slog"
	"net/netip"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	"sigs.k8s.io/yaml"

	"proa.dev/proa/internal/node/network/nft"
	"proa.dev/proa/internal/node/network/watch"
)

// Patience is long enough for anything that is going to happen, on a loaded machine.
const Patience = 20 * time.Second

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits until all of what observe returns matches the regular expression want.
func Eventually(t testing.TB, what, want string, observe func() string) {
	t.Helper()
	pattern := regexp.MustCompile("^(" + want + ")$")
	for deadline := time.Now().Add(Patience); ; time.Sleep(2 * time.Millisecond) {
		if got := observe(); pattern.MatchString(got) {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("%s: got %q, want %q", what, got, want)
		}
	}
}

// Expect waits until Ask returns want. The target is like "tcp 10.96.0.1:80".
func (h *Host) Expect(t testing.TB, target, want string) {
	t.Helper()
	network, address, _ := strings.Cut(target, " ")
	Eventually(t, target, want, func() string { return h.Ask(network, address, 200*time.Millisecond) })
}

// Ranges parses address ranges.
func Ranges(cidrs ...string) (ranges []netip.Prefix) {
	for _, cidr := range cidrs {
		ranges = append(ranges, netip.MustParsePrefix(cidr))
	}
	return ranges
}

// Parse reads an object from YAML.
func Parse[T any](t testing.TB, text string) *T {
	t.Helper()
	var object T
	Must(t, yaml.UnmarshalStrict([]byte(text), &object))
	return &object
}

// A Node is what network services need in order to run against objects that a test supplies.
type Node struct {
	API     *fake.Clientset
	Cluster *watch.Cluster
	Rules   *nft.Conn
	Log     *slog.Logger
	// Stop ends the services and the watches. The test's end does too.
	Stop func()

	ctx      context.Context
	services sync.WaitGroup
}

// NewNode starts no service yet.
func NewNode(t testing.TB, objects ...runtime.Object) *Node {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	n := &Node{API: fake.NewSimpleClientset(objects...), Log: slog.New(slog.NewTextHandler(t.Output(), nil)), ctx: ctx}
	n.Cluster = watch.New(ctx, n.API)
	var err error
	n.Rules, err = nft.Open(n.Log)
	n.Stop = sync.OnceFunc(func() { cancel(); n.services.Wait(); _ = n.Rules.Close() })
	Must(t, err)
	t.Cleanup(n.Stop)
	return n
}

// Go runs a service, which must not fail.
func (n *Node) Go(t testing.TB, service func(context.Context) error) {
	n.services.Go(func() {
		if err := service(n.ctx); err != nil {
			t.Error(err)
		}
	})
}

// NewPod returns a host that attach has plugged in.
func NewPod(t testing.TB, attach func(netnsPath string) ([]netip.Addr, error)) *Host {
	t.Helper()
	h := NewHost(t)
	var err error
	h.Addrs, err = attach(h.Path())
	Must(t, err)
	return h
}
