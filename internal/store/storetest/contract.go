// Package storetest holds the tests that every store.Backend must pass.
package storetest

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"

	"proa.dev/proa/internal/store"
)

// Run tests a back end. newStorage makes empty storage, and returns a function that opens it, as often as it is called.
func Run(t *testing.T, newStorage func(*testing.T) func() store.Backend) {
	for name, test := range map[string]func(*testing.T, func() store.Backend){
		"conditions hold":                 conditionsHold,
		"a transaction is all or nothing": allOrNothing,
		"no update is lost":               noLostUpdate,
		"a restart finds what was left":   restart,
	} {
		t.Run(name, func(t *testing.T) { test(t, newStorage(t)) })
	}
}

type value struct {
	text     string
	revision int64
}

// A follower is what a back end has told its store.
type follower struct {
	store.Backend
	t        *testing.T
	mu       sync.Mutex
	values   map[string]value
	revision int64
}

func start(t *testing.T, backend store.Backend) *follower {
	f := &follower{Backend: backend, t: t, values: map[string]value{}}
	t.Cleanup(func() { _ = backend.Close() })
	f.mu.Lock()
	defer f.mu.Unlock()
	var err error
	f.revision, err = backend.Start(func(r store.Record) error {
		f.values[r.Key] = value{string(r.Value), r.Revision}
		return nil
	}, f.follow)
	if err != nil || f.revision < 1 {
		t.Fatalf("started at revision %d, with error %v", f.revision, err)
	}
	return f
}

func (f *follower) follow(txns []*store.Txn) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, txn := range txns {
		if txn.Revision <= f.revision {
			f.t.Errorf("revision %d came after %d", txn.Revision, f.revision)
		}
		f.revision = txn.Revision
		for _, op := range txn.Ops {
			if op.Value != nil {
				f.values[op.Key] = value{string(op.Value), txn.Revision}
			} else if !op.Keep {
				delete(f.values, op.Key)
			}
		}
	}
}

func (f *follower) get(key string) value {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.values[key]
}

func (f *follower) commit(ops ...store.Op) error {
	return f.Commit(f.t.Context(), &store.Txn{Ops: ops})
}

func (f *follower) expect(want error, ops ...store.Op) {
	f.t.Helper()
	if err := f.commit(ops...); !errors.Is(err, want) {
		f.t.Fatalf("commit of %+v: got %v, want %v", ops, err, want)
	}
}

func put(key, text string, expect int64) store.Op {
	return store.Op{Key: key, Value: []byte(text), Expect: expect}
}

func conditionsHold(t *testing.T, open func() store.Backend) {
	f := start(t, open())
	f.expect(store.ErrConflict, put("a", "1", 7))
	f.expect(nil, put("a", "1", 0))
	first := f.get("a").revision
	f.expect(store.ErrConflict, put("a", "2", 0))
	f.expect(nil, put("a", "2", first))
	f.expect(store.ErrConflict, put("a", "3", first))
	f.expect(store.ErrConflict, store.Op{Key: "a", Expect: first})
	f.expect(nil, store.Op{Key: "a", Expect: f.get("a").revision})
	f.expect(nil, put("a", "again", 0))
}

func allOrNothing(t *testing.T, open func() store.Backend) {
	f := start(t, open())
	f.expect(nil, put("a", "1", 0), put("b", "1", 0))
	a := f.get("a")
	if a != f.get("b") {
		t.Errorf("one transaction wrote %v and %v", a, f.get("b"))
	}
	f.expect(store.ErrConflict, put("c", "1", 0), put("b", "2", 0))
	f.expect(store.ErrConflict, put("c", "1", 0), store.Op{Key: "a", Keep: true})
	f.expect(nil, put("c", "1", 0), store.Op{Key: "a", Expect: a.revision, Keep: true})
	f.expect(nil, put("a", "2", a.revision))
}

// noLostUpdate also shows that a conflict is reported only once its cause can be read.
func noLostUpdate(t *testing.T, open func() store.Backend) {
	const writers, each = 8, 25
	f := start(t, open())
	var running sync.WaitGroup
	for range writers {
		running.Go(func() {
			for done := 0; done < each; {
				seen := f.get("counter")
				n, _ := strconv.Atoi(seen.text)
				err := f.commit(put("counter", strconv.Itoa(n+1), seen.revision))
				if f.get("counter") == seen || err != nil && !errors.Is(err, store.ErrConflict) {
					t.Errorf("after a commit that returned %v, the counter is %v", err, f.get("counter"))
					return
				}
				if err == nil {
					done++
				}
			}
		})
	}
	running.Wait()
	if got := f.get("counter").text; got != strconv.Itoa(writers*each) {
		t.Errorf("the counter is %s, want %d", got, writers*each)
	}
}

func restart(t *testing.T, open func() store.Backend) {
	random := rand.New(rand.NewPCG(1, 2))
	f := start(t, open())
	for range 3 {
		for i := range 40 {
			op := put(fmt.Sprint("key/", random.IntN(10)), strconv.Itoa(i), 0)
			if op.Expect = f.get(op.Key).revision; op.Expect != 0 && (random.IntN(3) == 0 || i == 39) {
				op.Value = nil
			}
			f.expect(nil, op)
		}
		if err := errors.Join(f.Sync(t.Context()), f.Close()); err != nil {
			t.Fatal(err)
		}
		f.expect(store.ErrClosed, put("late", "", 0))
		next := start(t, open())
		if !maps.Equal(next.values, f.values) || next.revision < f.revision {
			t.Fatalf("closed with %v at %d, opened with %v at %d", f.values, f.revision, next.values, next.revision)
		}
		f = next
	}
}
