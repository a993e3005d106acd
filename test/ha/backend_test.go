//go:build linux && ha

package ha

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"proa.dev/proa/internal/pki"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/server/servertest"
	"proa.dev/proa/internal/store"
	"proa.dev/proa/internal/store/etcd"
	"proa.dev/proa/internal/store/storetest"
)

func open(t *testing.T, config etcd.Config) (*etcd.Backend, error) {
	return etcd.Open(t.Context(), config, etcd.Claim{Keys: "keys", MayCreate: true}, slog.New(slog.NewTextHandler(t.Output(), nil)))
}

// A replica is one server's store.
type replica struct {
	*store.Store
	backend *etcd.Backend
	t       *testing.T
}

func newReplica(t *testing.T, config etcd.Config) replica {
	backend := must(open(t, config))
	s := must(store.Open(backend, registry.Schema(nil)))
	t.Cleanup(func() { _ = s.Close() })
	return replica{s, backend, t}
}

func key(name string) store.Key { return store.Key{Resource: "things.example.com", Name: name} }

// write sets a thing as of this replica's view, or deletes it for "".
func (r replica) write(ctx context.Context, name, text string) error {
	w := store.Write{Key: key(name)}
	if item := r.Snapshot().Get(w.Key); item != nil {
		w.Expect = item.Revision
	}
	if text != "" {
		w.Object = &unstructured.Unstructured{Object: map[string]any{"text": text, "metadata": map[string]any{"name": name}}}
	}
	_, err := r.Commit(ctx, w)
	return err
}

func (r replica) set(name, text string) {
	r.t.Helper()
	if err := r.write(r.t.Context(), name, text); err != nil {
		r.t.Errorf("write %s: %v", name, err)
	}
}

func (r replica) latest() (view *store.Snapshot) {
	servertest.Eventually(r.t, func() (err error) {
		view, err = r.Latest(r.t.Context())
		return err
	})
	return view
}

func (r replica) state() []string {
	view := r.latest()
	lines := []string{fmt.Sprint("at ", view.Revision())}
	for item := range view.Select(store.Query{}) {
		lines = append(lines, fmt.Sprint(item.Name, "@", item.Revision, "=", item.Object.(*unstructured.Unstructured).Object["text"]))
	}
	return lines
}

func (r replica) history(after int64) (lines []string) {
	r.latest()
	for _, e := range must(r.Changes(store.Query{}, after)) {
		if lines = append(lines, fmt.Sprint(e.Key().Name, " ", e.Revision, " ", e.New != nil)); e.Revision <= after {
			r.t.Errorf("revision %d came after %d", e.Revision, after)
		}
		after = e.Revision
	}
	return lines
}

func wantSame(t *testing.T, want, got []string) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}

func TestEtcdMeetsTheContract(t *testing.T) {
	dir, secure := t.TempDir(), freeAddress()
	ca := must(pki.Open(dir)).CA
	serving, client := must(ca.IssueServing("etcd", nil, []netip.Addr{netip.MustParseAddr("127.0.0.1")})), must(ca.IssueClient("proa"))
	caFile, servingFile, clientFile := filepath.Join(dir, "ca.crt"), filepath.Join(dir, "serving"), filepath.Join(dir, "client")
	must(0, os.WriteFile(servingFile, append(serving.CertPEM, serving.KeyPEM...), 0o600))
	must(0, os.WriteFile(clientFile, append(client.CertPEM, client.KeyPEM...), 0o600))
	startEtcd(t, "--listen-client-urls=https://"+secure, "--client-cert-auth", "--trusted-ca-file="+caFile, "--cert-file="+servingFile, "--key-file="+servingFile)
	storetest.Run(t, func(t *testing.T) func() store.Backend {
		// One of the members is down.
		config := etcd.Config{Servers: []string{"https://" + secure, "https://" + freeAddress()}, CAFile: caFile, CertFile: clientFile, KeyFile: clientFile, Prefix: rand.Text()}
		return func() store.Backend { return must(open(t, config)) }
	})
}

// Writes that shared a request must have revisions of their own, and the same on every server.
func TestServersSeeOneHistory(t *testing.T) {
	m := startEtcd(t)
	a, b := newReplica(t, m.config()), newReplica(t, m.config())
	start, before := a.latest().Revision(), m.set(t, "/other", "")
	var writers sync.WaitGroup
	for i, name := range names("thing", 200) {
		writers.Go(func() {
			first, second := []replica{a, b}[i%2], []replica{b, a}[i%2]
			first.set(name, "new")
			second.latest()
			second.set(name, []string{"changed", "", ""}[i%3])
		})
	}
	writers.Wait()
	if n := len(a.history(start)); n != 400 {
		t.Errorf("400 writes made %d events", n)
	}
	if requests := m.set(t, "/other", "") - before; requests >= 400 {
		t.Errorf("400 writes took %d requests, so none was shared", requests)
	}
	wantSame(t, a.history(start), b.history(start))
	wantSame(t, a.state(), newReplica(t, m.config()).state())
}

func TestALostWatchResumes(t *testing.T) {
	m := startEtcd(t)
	w := newWire(t, m.address)
	a, b := newReplica(t, m.config()), newReplica(t, at(w.address))
	start := b.latest().Revision()
	w.cut.Store(true)
	a.set("x", "1")
	a.set("x", "2")
	a.set("x", "")
	w.cut.Store(false)
	servertest.Eventually(t, func() error { // with no read to prompt it
		if b.Snapshot().Revision() != a.Snapshot().Revision() {
			return errors.New("the server has not caught up")
		}
		return nil
	})
	wantSame(t, a.history(start), b.history(start))
}

func TestAServerThatWasCompactedPastReadsAllAgain(t *testing.T) {
	m := startEtcd(t)
	w := newWire(t, m.address)
	a, b := newReplica(t, m.config()), newReplica(t, at(w.address))
	for _, name := range []string{"kept", "changed", "deleted"} {
		b.set(name, "old")
	}
	a.latest()
	start, watch := b.ListAndWatch(store.Query{})
	w.cut.Store(true)
	a.set("deleted", "")
	a.set("changed", "new")
	a.set("added", "new")
	m.compact(t)
	w.cut.Store(false)
	wantSame(t, a.state(), b.state())
	if events, err := watch.Take(); !errors.Is(err, store.ErrTooSlow) {
		t.Errorf("a watch across the gap got %d events and %v", len(events), err)
	}
	if _, err := b.Watch(store.Query{}, start.Revision()); !errors.Is(err, store.ErrCompacted) {
		t.Errorf("a watch from before the gap got %v", err)
	}
	b.set("changed", "again")
	wantSame(t, a.state(), b.state())
}

func TestHistoryIsCompacted(t *testing.T) {
	m := startEtcd(t)
	config := m.config()
	config.CompactionInterval = 20 * time.Millisecond
	a, old := newReplica(t, config), m.set(t, "/other", "")
	a.set("x", "1")
	servertest.Eventually(t, func() error {
		if _, err := m.Range(t.Context(), &pb.RangeRequest{Key: []byte("/other"), Revision: old}); err == nil {
			return errors.New("etcd still has the old revision")
		}
		return nil
	})
	wantSame(t, a.state(), newReplica(t, config).state())
}

func TestAWriteWhoseAnswerIsLostSucceedsOnce(t *testing.T) {
	w := newWire(t, startEtcd(t).address)
	a := newReplica(t, at(w.address))
	start := a.latest().Revision()
	close(w.catch("marked").deliver)
	a.set("x", "marked")
	if history := a.history(start); len(history) != 1 {
		t.Errorf("the events are %q", history)
	}
}

func TestAWriteThatArrivesLateHasNoEffect(t *testing.T) {
	w := newWire(t, startEtcd(t).address)
	a := newReplica(t, at(w.address))
	late := w.catch("marked")
	a.set("x", "marked") // sent again
	a.set("x", "")
	close(late.deliver)
	<-late.answered
	if a.latest().Get(key("x")) != nil {
		t.Error("the first attempt brought back what had been deleted")
	}
}

func TestAServerThatIsCutOffRefuses(t *testing.T) {
	w := newWire(t, startEtcd(t).address)
	a := newReplica(t, at(w.address))
	inTouch := a.backend.InTouch()
	w.cut.Store(true)
	var both sync.WaitGroup
	both.Go(func() {
		if _, err := a.Latest(t.Context()); !apierrors.IsServiceUnavailable(err) {
			t.Errorf("a read got %v", err)
		}
	})
	wantError(t, a.write(t.Context(), "x", "1"), "may or may not")
	both.Wait()
	<-inTouch.Done()
	w.cut.Store(false)
	a.latest()
	a.set("y", "1")
}

func TestADeposedLeaderIsRefused(t *testing.T) {
	m := startEtcd(t)
	w := newWire(t, m.address)
	old, next := newReplica(t, at(w.address)), newReplica(t, m.config())
	old.set("term", "old")
	term := etcd.Fenced(t.Context(), etcd.Fence{Key: key("term").String(), Revision: old.Snapshot().Get(key("term")).Revision})
	must(0, old.write(term, "x", "in time"))

	// The write leaves while the leader still leads, so only etcd can refuse it.
	slow, outcome := w.catch("too late"), make(chan error)
	go func() { outcome <- old.write(term, "x", "too late") }()
	servertest.Eventually(t, func() error {
		if w.trap.Load() != nil {
			return errors.New("the write has not left")
		}
		return nil
	})
	next.latest()
	next.set("term", "next")
	want := next.state()[1:]
	close(slow.deliver)
	if err := <-outcome; !errors.Is(err, etcd.ErrDeposed) {
		t.Errorf("the write got %v", err)
	}
	wantSame(t, want, next.state()[1:])
}

func TestOnlyWhatIsTooLargeIsRefused(t *testing.T) {
	a := newReplica(t, startEtcd(t, "--max-request-bytes=100000", "--max-txn-ops=8").config())
	var writers sync.WaitGroup
	for _, name := range names("fits", 40) {
		writers.Go(func() { a.set(name, strings.Repeat("x", 60_000)) })
	}
	for _, size := range []int{110_000, 3 << 20} {
		if err := a.write(t.Context(), "large", strings.Repeat("x", size)); !apierrors.IsRequestEntityTooLargeError(err) {
			t.Errorf("a write of %d bytes got %v", size, err)
		}
	}
	writers.Wait()
}

func TestAFullEtcdReadsDeletesAndRecovers(t *testing.T) {
	m := startEtcd(t, "--quota-backend-bytes=3000000")
	a, b := newReplica(t, m.config()), newReplica(t, m.config())
	var stored []string
	var err error
	for _, name := range names("big", 1000) {
		if err = a.write(t.Context(), name, strings.Repeat("x", 200_000)); err != nil {
			break
		}
		stored = append(stored, name)
	}
	if !etcd.IsFull(err) {
		t.Fatalf("after %d writes, got %v", len(stored), err)
	}
	if n := len(newReplica(t, m.config()).state()) - 1; n != len(stored) {
		t.Errorf("%d writes were acknowledged, and a new server finds %d", len(stored), n)
	}
	for _, name := range stored {
		a.set(name, "")
	}
	m.compact(t)
	wantSame(t, a.state(), b.state())
	must(m.Defragment(t.Context(), &pb.DefragmentRequest{}))
	for _, alarm := range must(m.Alarm(t.Context(), &pb.AlarmRequest{})).Alarms {
		must(m.Alarm(t.Context(), &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, MemberID: alarm.MemberID, Alarm: alarm.Alarm}))
	}
	b.set("again", "1")
	wantSame(t, a.state(), b.state())
}

func TestAnotherFormatStopsEveryServer(t *testing.T) {
	m := startEtcd(t)
	a := newReplica(t, m.config())
	m.set(t, "/proa/cluster", `{"format": 2}`)
	wantError(t, a.write(t.Context(), "x", "1"), "newer proa")
	wantError(t, a.backend.Wait(t.Context()), "newer proa")
	_, err := open(t, m.config())
	wantError(t, err, "format 2", "newer proa")
	if keys := must(m.Range(t.Context(), &pb.RangeRequest{Key: []byte("/proa/"), RangeEnd: []byte("/proa0")})).Count; keys != 2 {
		t.Errorf("there are %d keys, want only the cluster's and the head", keys)
	}

	m.set(t, "/registry/pods/default/web", "stock's")
	config := m.config()
	config.Prefix = "/registry"
	_, err = open(t, config)
	wantError(t, err, "not proa's")
}
